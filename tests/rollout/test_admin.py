import asyncio
import gc
import math
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import salver
from salver import errors
from salver.api.grpc.call import GrpcCall
from salver.api.settings import ApiSettings
from salver.api.tf_serving.grpc import RELOAD, TfServingGrpc
from salver.wire.proto.messages import ReloadConfigRequest
from tests.rollout.models import ADMIN, TOKEN, write_version
from tests.rollout.support import operating
from tests.support.server import Server, eventually
from tests.support.service import asynchronous, config, config_text, entry, soon

AS_ADMIN = {"authorization": f"Bearer {TOKEN}"}
LABELS = "".join(f'version_labels {{ key: "{key}" value: {value} }}' for key, value in (("stable", 1), ("canary", 2)))


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """Version N answers N."""
    folder = tmp_path_factory.mktemp("admin") / "kept"
    for version in (1, 2, 3):
        write_version(folder / str(version), version)
    return folder


@pytest.fixture(scope="module")
def server(base):
    with Server(base, "--engine=tensorflow", "--workers=2", env=ADMIN | {"SALVER_AUTH_TOKEN": "dummy"}) as running:
        yield running


@pytest.fixture(params=["grpc_address", "url"])
def client(request, server):
    with salver.Client(getattr(server, request.param), token=TOKEN) as connected:
        yield connected
        for name in connected.config()["models"].keys() - {"kept"}:
            connected.remove_model(name)


def answers(client, name, count=1, **selector):
    model = client.model(name, **selector)
    return Counter(model.predict({"x": [1]})["y"].item() for _ in range(count))


@pytest.mark.parametrize("name", ["m", "..", "a/b:c ?#%25 モデル"])
def test_one_thing_changes_and_the_rest_stays(client, base, name):
    kept = client.config()["models"]["kept"]
    client.add_model(name, base, versions=[1, 2])
    client.set_label(name, "a/b", 1)
    client.set_label(name, "other", 2)
    client.remove_label(name, "other")
    client.add_model(name, versions="all")
    added = client.config()["models"][name]
    assert (added["base_path"], added["version_labels"]) == (str(base), {"a/b": 1})
    assert added["model_version_policy"] == {"all": {}}
    client.remove_model(name)
    assert client.config() == {"models": {"kept": kept}, "canaries": {}} and answers(client, "kept") == {3: 1}


def test_a_canary_gets_its_share_and_the_metrics_show_it(client, server, base, request):
    name = request.node.callspec.id
    client.add_model(name, base, versions="all")
    client.set_label(name, "stable", 1)
    client.set_label(name, "canary", 2)
    client.set_canary(name, "canary", 25, baseline_label="stable")
    counts = answers(client, name, 400)
    assert counts.keys() == {1, 2} and 45 < counts[2] < 155  # over six standard deviations
    server.http.headers.update(AS_ADMIN)
    series = server.metrics()
    for version in counts:
        assert series[f'salver_requests{{model_name="{name}",version="{version:g}",status="OK"}}'] == counts[version]
    assert answers(client, name, 20, version=3) == {3: 20} and answers(client, name, 20, label="stable") == {1: 20}
    assert client.config()["canaries"][name]["percent"] == 25
    with pytest.raises(errors.SalverError, match="Remove the canary first"):
        client.remove_label(name, "stable")
    client.set_canary(name, "canary", 100)
    assert answers(client, name, 20) == {2: 20}
    client.remove_canary(name)
    assert answers(client, name, 20) == {3: 20}


@pytest.mark.parametrize(
    ("method", "arguments", "kind", "words"),
    [
        ("add_model", ["m"], errors.InvalidArgument, "base_path"),
        ("remove_model", ["nope"], errors.NotFound, "The config has: kept"),
        ("remove_model", [""], errors.InvalidArgument, "cannot be empty"),
        ("set_label", ["kept", "old", 1], errors.SalverError, "Serve that version first"),
        ("set_label", ["kept", "old", "one"], errors.InvalidArgument, "versions are integers.*version='one'"),
        ("set_canary", ["kept", "old", "10%"], errors.InvalidArgument, "percent is a number.*percent='10%'"),
        ("remove_label", ["kept", "nope"], errors.NotFound, "Its labels are: none"),
        ("set_canary", ["kept", "nope", 5], errors.InvalidArgument, "has no label 'nope'"),
        ("set_canary", ["kept", "nope", 101], errors.InvalidArgument, "from 0 to 100"),
        ("set_canary", ["kept", "nope", float("nan")], errors.InvalidArgument, "from 0 to 100"),
        ("remove_canary", ["kept"], errors.NotFound, "has no canary"),
    ],
)
def test_a_refused_change_says_why_and_changes_nothing(client, method, arguments, kind, words):
    before = client.config()
    with pytest.raises(kind, match=words):
        getattr(client, method)(*arguments)
    assert client.config() == before


@asynchronous
async def test_a_model_that_cannot_load_is_not_added(base, tmp_path):
    async with operating(tmp_path / "missing", reload_patience_seconds=0.5) as operator:
        await operator.service.apply(config(entry("kept", base)).SerializeToString())
        with pytest.raises(errors.FailedPrecondition, match=r"Could not find base path .* It has not been added"):
            await operator.add()
        assert list(operator.service.catalog.labels) == ["kept"]


@asynchronous
async def test_a_change_whose_caller_gives_up_is_finished_and_logs_no_traceback(tmp_path, caplog):
    async with operating(tmp_path / "missing", reload_patience_seconds=0.1) as operator:
        caller = asyncio.create_task(operator.add())
        while "m" not in operator.service.catalog.labels:
            await asyncio.sleep(0)
        caller.cancel()
        del caller
        await soon(lambda: "m" not in operator.service.catalog.labels)
    gc.collect()  # asyncio reports a failure that no one has read when its task is freed
    assert "Traceback" not in caplog.text


@asynchronous
async def test_a_reload_that_fails_after_its_caller_gave_up_logs_no_traceback(tmp_path, caplog):
    request = ReloadConfigRequest(config=config(entry("m", tmp_path / "missing"))).SerializeToString()
    async with operating(tmp_path) as operator:
        reload = TfServingGrpc(operator.service, ApiSettings()).methods[RELOAD].handler
        caller = asyncio.create_task(reload(request, GrpcCall(RELOAD, {})))
        await soon(lambda: "m" in operator.service.catalog.labels)
        caller.cancel()
        del caller
    await soon(lambda: len(asyncio.all_tasks()) <= 2)  # this test, and the wait for it
    gc.collect()
    assert "Traceback" not in caplog.text


def test_the_guard_is_off_by_default(server, tmp_path):
    write_version(tmp_path / "1")
    with salver.Client(server.grpc_address, token=TOKEN) as client:
        client.add_model("unguarded", tmp_path)
        assert answers(client, "unguarded") == {2: 1}
        write_version(tmp_path / "2", math.inf)
        client.add_model("unguarded")  # which looks at its folder at once
        eventually(lambda: answers(client, "unguarded") == {math.inf: 1})
        assert client.rollouts() == []
        with pytest.raises(errors.FailedPrecondition, match="without --guard_rollouts"):
            client.promote("unguarded", 2)
        client.remove_model("unguarded")


def test_edits_at_once_on_several_workers_all_hold(server):
    def label(number):
        url = f"{server.url}/admin/v1/models/kept/labels/l{number}"
        return httpx.put(url, json={"version": 3}, headers=AS_ADMIN, trust_env=False, timeout=60).status_code

    async def read_and_remove():
        async with salver.AsyncClient(server.grpc_address, token=TOKEN) as client:
            labels = (await client.config())["models"]["kept"]["version_labels"]
            await asyncio.gather(*(client.remove_label("kept", name) for name in labels))
            return labels, (await client.config())["models"]["kept"]["version_labels"]

    with ThreadPoolExecutor(16) as threads:
        assert set(threads.map(label, range(16))) == {200}
    assert asyncio.run(read_and_remove()) == ({f"l{number}": 3 for number in range(16)}, {})


@pytest.mark.parametrize(
    "body", [b"[]", b"{", b"\xff", b'{"versoin": 1}', b'{"version": {}}', b"[" * 200_000], ids=range(6)
)
def test_a_bad_body_is_told_the_fields(server, body):
    reply = server.http.put("/admin/v1/models/kept/labels/l", content=body, headers=AS_ADMIN)
    assert reply.status_code == 400 and reply.json()["error"].endswith("The body's fields are: version.")


@pytest.mark.parametrize("port", ["grpc_address", "url"])
@pytest.mark.parametrize(("token", "kind"), [(None, errors.Unauthenticated), ("dummy", errors.PermissionDenied)])
def test_only_the_admin_token_opens_it(server, port, token, kind):
    with salver.Client(getattr(server, port), token=token) as client:
        for call in (client.config, client.rollouts, lambda: client.remove_model("kept")):
            with pytest.raises(kind, match="needs the admin token"):
                call()


def write_configs(folder, base, canaries):
    (folder / "models").write_text(config_text(entry("m", base, f"model_version_policy {{ all {{}} }} {LABELS}")))
    (folder / "canaries").write_bytes(canaries.encode())
    return f"--model_config_file={folder / 'models'}", f"--canary_config_file={folder / 'canaries'}"


def test_a_canary_from_a_file_needs_no_admin_api_and_that_is_off_without_a_token(base, tmp_path):
    canary = '\ufeffcanary {\r\n model_name: "m" label: "canary" percent: 0 baseline_label: "stable"\r\n}\r\n'
    with Server(*write_configs(tmp_path, base, canary), "--engine=tensorflow") as server:
        assert server.http.get("/v1/models/m/metadata").json()["model_spec"]["version"] == "1"
        for address in (server.grpc_address, server.url):
            with salver.Client(address) as client:
                with pytest.raises(errors.NotFound, match="admin API is off"):
                    client.remove_model("m")
                assert answers(client, "m", 10) == {1: 10}


def test_a_polled_file_keeps_the_last_word_on_models_and_leaves_canaries_alone(base, tmp_path):
    flags = (*write_configs(tmp_path, base, ""), "--model_config_file_poll_wait_seconds=1", "--engine=tensorflow")
    with Server(*flags, env=ADMIN) as server, salver.Client(server.url, token=TOKEN) as client:
        with pytest.raises(errors.InvalidArgument, match=r"would undo this change\. Edit that file"):
            client.set_label("m", "stable", 2)
        client.set_canary("m", "canary", 100)
        draft = tmp_path / "draft"
        draft.write_text((tmp_path / "models").read_text().replace("value: 2", "value: 1"))
        draft.replace(tmp_path / "models")
        eventually(lambda: answers(client, "m") == {1: 1})


@pytest.mark.parametrize(
    ("canaries", "words"),
    [
        ('canary { model_name: "n" label: "canary" percent: 5 }', "There is no model 'n'"),
        ('canary { model_name: "m" label: "canary" }', "needs a `percent`"),
        ('canary { model_name: "m" label: "canary" percent: 5 baseline_label: "stabel" }', "no label 'stabel'"),
        ('canary { model_name: "m" label: "canary" percent: 5 }' * 2, "two canaries"),
        ('canary { model_name: "m" precent: 5 }', "Did you mean `percent`?"),
    ],
)
def test_a_wrong_canary_file_stops_the_start(base, tmp_path, canaries, words):
    with Server(*write_configs(tmp_path, base, canaries), wait=False) as server:
        assert server.process.wait(60) == 1 and words in server.log and "Traceback" not in server.log
