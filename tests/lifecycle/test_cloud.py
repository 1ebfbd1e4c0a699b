"""Object stores, played by moto's server on loopback."""

import json
import logging
import os
import shutil
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager

import boto3
import grpc
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from salver.api.grpc.call import GrpcCall
from salver.api.settings import ApiSettings
from salver.api.tf_serving.grpc import TfServingGrpc
from salver.errors import InvalidArgument, Unavailable, Unknown
from salver.lifecycle.sources.cloud import CloudSource, path_inside
from salver.lifecycle.sources.scratch import scratch_folder
from tests.reliability.faults_support import GOOD_FACTOR, checked_traffic, over_rest, status, write_good_model
from tests.rollout.support import operating
from tests.server.support import RELOAD, call, reload_request
from tests.support.server import PATIENCE, Server, eventually, free_port
from tests.support.service import asynchronous, entry, serving, soon
from tests.support.tiny_models import write_scaler

DATA = "variables/variables.data-00000-of-00001"


class Store:
    """It can be stopped, and made to hang. It also stands where the metadata service would, and refuses."""

    def __init__(self):
        self.port, self._moto = 0, DomainDispatcherApplication(create_backend_app)
        self.look_ups, self._hang_at, self._resumed = [], None, threading.Event()

    def start(self):
        self._server = make_server("127.0.0.1", self.port, self._answer, threaded=True)
        self.port = self._server.port
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    @contextmanager
    def hanging(self, at):
        """A reply for the file or query `at` stops after a byte. The block is given an event for that."""
        self._hung, self._resumed, self._hang_at = threading.Event(), threading.Event(), at
        try:
            yield self._hung
        finally:
            self._hang_at = None
            self._resumed.set()

    def _answer(self, environ, start_response):
        path = environ["PATH_INFO"]
        if path.startswith(("/latest/", "/computeMetadata/")):
            self.look_ups.append(path)
            start_response("404 Not Found", [])
            return
        body = b"".join(self._moto(environ, start_response))
        yield body[:1]
        if self._hang_at in (path.rpartition("/")[2], *environ["QUERY_STRING"].replace("%2F", "/").split("&")):
            self._hung.set()
            self._resumed.wait()
        yield body[1:]


@pytest.fixture(scope="module")
def store():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    store = Store()
    store.start()
    yield store
    store.stop()


@pytest.fixture
def endpoint(store):
    return f"http://127.0.0.1:{store.port}"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SALVER_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def bucket(endpoint, cache, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("AWS_", "S3_", "GOOGLE_", "SERVICE_ACCOUNT")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    account = {
        "gcs_base_url": endpoint,
        "disable_oauth": True,
        "client_email": "",
        "private_key": "",
        "private_key_id": "",
    }
    for name, value in {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account),
        # Whatever else a test sets, a look-up can reach only the mock.
        "AWS_METADATA_ENDPOINT": endpoint,
        "GCE_METADATA_HOST": endpoint.removeprefix("http://"),
        "GCE_METADATA_IP": endpoint.removeprefix("http://"),
    }.items():
        monkeypatch.setenv(name, value)
    return boto3.resource("s3", endpoint_url=endpoint).create_bucket(Bucket=uuid.uuid4().hex, ACL="public-read")


def upload(bucket, folder, prefix, wanted=lambda name: True):
    for name in (str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()):
        if wanted(name):
            bucket.put_object(Key=f"{prefix}/{name}", Body=(folder / name).read_bytes(), ACL="public-read")


def copies(cache):
    return list(cache.glob("models/*/*/saved_model.pb"))


def test_a_half_uploaded_version_waits_and_old_copies_are_removed(bucket, cache, tmp_path):
    base = "мои модели/m"
    upload(bucket, write_scaler(tmp_path / "1", 2, assets={"a word+list.txt": "one"}), f"{base}/1")
    for folder in ("", "/1", "/1/variables"):  # as a console makes them
        bucket.put_object(Key=f"{base}{folder}/", Body=b"")
    with Server(f"s3://{bucket.name}/{base}/", "--max_num_load_retries=0") as server:
        upload(bucket, write_scaler(tmp_path / "2", 3), f"{base}/2", lambda name: name != DATA)
        awaited = f"s3://{bucket.name}/{base}/2 is missing variables/variables.data"
        eventually(lambda: awaited in json.dumps(server.http.get("/v1/models/m").json(), ensure_ascii=False))
        assert server.predict("m", instances=[1.0]).json() == {"predictions": [2.0]}
        upload(bucket, tmp_path / "2", f"{base}/2", lambda name: name == DATA)
        eventually(lambda: server.predict("m", instances=[1.0]).json() == {"predictions": [3.0]})
        eventually(lambda: len(copies(cache)) == 1)
    assert not copies(cache)


@pytest.mark.parametrize("scheme", ["s3", "gs"])
@asynchronous
async def test_a_base_path_of_versions_and_a_bare_model_both_load(bucket, tmp_path, scheme):
    upload(bucket, write_scaler(tmp_path / "1", 2), "7")
    root = f"{scheme}://{bucket.name}"
    async with serving(entry("m", root), entry("bare", f"{root}/7"), poll_seconds=0) as service:
        assert await service.y(version=7) == await service.y(name="bare", version=1) == 2


@asynchronous
async def test_tensorflow_s_endpoint_variables_are_honoured(bucket, endpoint, tmp_path, monkeypatch):
    upload(bucket, write_scaler(tmp_path / "1", 2), "m/1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("S3_ENDPOINT", endpoint.removeprefix("http://"))
    monkeypatch.setenv("S3_USE_HTTPS", "0")
    async with serving() as service:
        await service.reload(entry("m", f"s3://{bucket.name}/m"))
        assert await service.y() == 2


@asynchronous
async def test_a_store_that_goes_away_leaves_the_model_serving(bucket, tmp_path, caplog):
    upload(bucket, write_scaler(tmp_path / "1", 2), "m/1")
    async with serving(entry("m", f"s3://{bucket.name}/m"), poll_seconds=0.1) as service:
        bucket.objects.delete()
        bucket.delete()
        await soon(lambda: "Could not find base path" in caplog.text)
        assert await service.y() == 2


def test_a_store_that_dies_or_hangs_fails_no_request(store, bucket, tmp_path):
    good = write_good_model(tmp_path) / "1"
    upload(bucket, good, "good/1")
    with Server(f"s3://{bucket.name}/good") as server, checked_traffic(server):
        store.stop()
        try:
            eventually(lambda: "Could not find base path" in server.log)
        finally:
            store.start()
        scan, listing, download = "prefix=good/", "prefix=good/3/", "saved_model.pb"
        for version, place in enumerate([scan, listing, download], 2):
            with store.hanging(place) as hung:
                upload(bucket, good, f"good/{version}")
                assert hung.wait(PATIENCE)
                assert over_rest(server, "good") == GOOD_FACTOR
            eventually(lambda version=version: server.predict(f"good/versions/{version}", instances=[1]).is_success)


@pytest.mark.parametrize(
    ("scheme", "switch", "incomplete"),
    [
        ("s3", "AWS_EC2_METADATA_DISABLED", "AWS_WEB_IDENTITY_TOKEN_FILE"),
        ("s3", "AWS_EC2_METADATA_DISABLED", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
        ("gs", "NO_GCE_CHECK", "GOOGLE_SERVICE_ACCOUNT_EMAIL"),
    ],
)
def test_the_metadata_service_is_asked_unless_its_switch_is_off(
    store, endpoint, bucket, tmp_path, monkeypatch, scheme, switch, incomplete
):
    upload(bucket, write_scaler(tmp_path / "1", 2), "m/1")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "GOOGLE_SERVICE_ACCOUNT_KEY"):
        monkeypatch.delenv(name)
    for name, value in {"HOME": tmp_path, "GOOGLE_BASE_URL": endpoint, incomplete: endpoint, switch: "true"}.items():
        monkeypatch.setenv(name, str(value))
    store.look_ups.clear()
    assert list(CloudSource(f"{scheme}://{bucket.name}/m").scan().versions) == [1]
    with pytest.raises(Unavailable, match=f"{switch} is true, so only a public bucket"):
        CloudSource(f"{scheme}://no-such-bucket/m").scan()
    assert not store.look_ups
    monkeypatch.setenv(switch, "false")
    with pytest.raises(Unavailable, match=f"metadata service was asked.*{switch}=true"):
        CloudSource(f"{scheme}://{bucket.name}/m").scan()
    assert store.look_ups


@asynchronous
async def test_a_cache_that_cannot_be_written_is_named(bucket, cache, tmp_path):
    upload(bucket, write_scaler(tmp_path / "1", 2), "m/1")
    cache.touch()
    async with serving(load_retries=0, poll_seconds=0) as service:
        with pytest.raises(Unknown, match="SALVER_CACHE_DIR"):
            await service.read_file(entry("m", f"s3://{bucket.name}/m"))


@asynchronous
async def test_a_key_that_leads_out_of_its_folder_is_ignored(bucket, tmp_path, caplog):
    upload(bucket, write_scaler(tmp_path / "1", 2), "m/1")
    bucket.put_object(Key="m/1/assets/../../../../../outside", Body=b"text")
    async with serving(entry("m", f"s3://{bucket.name}/m"), poll_seconds=0) as service:
        assert await service.y() == 2 and "../outside" in caplog.text
    assert not list(tmp_path.rglob("outside"))


ODD_KEYS = ["/x", "./x", "1//x", "2//", "2/variables//x", "2/assets//", "2/assets/a//b", "logs//x"]
MARKERS = ["2/variables/variables_temp/", "2/assets/empty/deeper/", "2/assets.extra/"]


@pytest.mark.parametrize("keys", [*([key] for key in ODD_KEYS), ODD_KEYS], ids=[*ODD_KEYS, "all"])
def test_odd_keys_hide_no_version_and_no_file(bucket, tmp_path, keys):
    names = {"saved_model.pb", "variables/variables.index", "assets/words.txt", "assets/z/more.txt"}
    for key in [*keys, *(f"{version}/{name}" for version in (1, 2) for name in names)]:
        bucket.put_object(Key=f"m/{key}", Body=b"text")
    source = CloudSource(f"s3://{bucket.name}/m")
    versions = source.scan().versions
    assert versions.keys() == {1, 2}
    assert all(source.files(address).stamps().keys() == names for address in versions.values())


def test_markers_and_odd_keys_stop_no_load_and_a_reload_reaches_no_other_bucket(bucket, endpoint, tmp_path):
    good = write_good_model(tmp_path) / "1"
    upload(bucket, good, "good/1")
    other = boto3.resource("s3", endpoint_url=endpoint).create_bucket(Bucket=f"{bucket.name}-2")
    upload(other, good, "good/1")
    own = f"s3://{bucket.name}/good"
    with Server(own, "--engine=tensorflow") as server, checked_traffic(server):
        for key in (*MARKERS, "/x", "2/variables//x"):
            bucket.put_object(Key=f"good/{key}", Body=b"")
        upload(bucket, good, "good/2")
        eventually(lambda: status(server, "good", 2)[0] == "AVAILABLE")
        assert server.log.count("Ignoring what a bucket holds at good/2/variables//x,") == 1

        for path in (f"s3://{other.name}/good", f"gs://{bucket.name}/good", f"s3://{bucket.name}@{other.name}/good"):
            refusal = call(server.channel, RELOAD, reload_request(good=own, new=path))
            assert refusal is grpc.StatusCode.PERMISSION_DENIED
        assert server.http.get("/v1/models").json()["models"] == ["good"]
        assert call(server.channel, RELOAD, reload_request(good=own, near=f"{own}/1", local=good)) == b"\n\x00"


@asynchronous
async def test_with_the_admin_token_a_reload_reaches_any_bucket(bucket, tmp_path):
    upload(bucket, write_scaler(tmp_path / "1", 2), "m/1")
    request = reload_request(m=f"s3://{bucket.name}/m").SerializeToString()
    async with operating(tmp_path) as operator:
        reload = TfServingGrpc(operator.service, ApiSettings(admin_token="dummy")).methods[RELOAD].handler
        await reload(request, GrpcCall(RELOAD, {}))
        assert await operator.y() == [2]


@pytest.mark.parametrize("key", ["../a", "assets/../../a", "/a", "assets//a", "assets/a\0"])
def test_no_key_names_a_file_outside_the_copy(tmp_path, key):
    with pytest.raises(InvalidArgument):
        path_inside(tmp_path, key)


def test_copies_left_by_a_dead_process_are_swept_and_a_live_one_s_are_not(cache):
    mine = scratch_folder()
    code = "import os, salver.lifecycle.sources.scratch as s; print(s.scratch_folder(), flush=True); os._exit(0)"
    first, second = (subprocess.check_output([sys.executable, "-c", code], text=True).strip() for _ in range(2))
    assert sorted(map(str, cache.glob("models/*/*"))) == sorted([str(mine), second]) and first != second


def test_copies_made_after_the_cache_was_emptied_are_not_swept_either(cache):
    scratch_folder()
    shutil.rmtree(cache / "models")
    mine = scratch_folder()
    subprocess.run(
        [sys.executable, "-c", "import salver.lifecycle.sources.scratch as s; s.scratch_folder()"], check=True
    )
    assert mine.is_dir()
