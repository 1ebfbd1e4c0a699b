"""Models, charts, rollouts and tokens, in Chromium."""

import json
import re
import sys
from functools import partial
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.console.models import HOSTILE, write_not_a_number
from tests.console.proxy import Proxy
from tests.console.support import (
    POLL_SOONER,
    TENSORFLOW_MODEL_SERVER,
    model_config,
    press,
    run_copied,
    send,
    visit,
    watched,
)
from tests.support.paths import ROOT
from tests.support.server import Server, eventually
from tests.support.tiny_models import write_scaler

TOKENS = {"SALVER_AUTH_TOKEN": "caller-secret", "SALVER_ADMIN_TOKEN": "admin-secret"}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Two workers, with tokens, the guard and a canary."""
    folder = tmp_path_factory.mktemp("fleet")
    for version in ("split/1", "split/2", "guarded/1"):
        write_scaler(folder / version, int(version[-1]))
    paths, labels = {name: folder / name for name in ("split", "guarded")}, {"split": {"next": 2}}
    (folder / "canaries").write_text('canary { model_name: "split" label: "next" percent: 25 }')
    flags = (
        model_config(folder / "config", paths, labels, model_version_policy={"all": {}}),
        f"--canary_config_file={folder / 'canaries'}",
        *("--workers=2", "--engine=tensorflow", "--guard_rollouts", "--allow_version_labels_for_unavailable_models"),
    )
    with Server(*flags, env=TOKENS) as server:
        # Each request has a connection of its own, so that both workers get some.
        server.http.headers.update({"authorization": "Bearer caller-secret", "connection": "close"})
        server.folder = folder
        eventually(lambda: server.http.get("/console/state.json").json().get("workers") == 2)
        yield server


@pytest.fixture(scope="module")
def tab(tab):
    """It polls sooner, since these tests wait for that."""
    tab.add_init_script(POLL_SOONER)
    return tab


@pytest.fixture
def page(tab):
    """Each test loads the console afresh, signed out."""
    size = tab.viewport_size
    try:
        with watched(tab):
            yield tab
    finally:
        tab.evaluate("location.protocol === 'http:' && sessionStorage.clear()")
        tab.goto("about:blank")
        tab.unroute_all()
        tab.set_viewport_size(size)


def sign_in(page, token="caller-secret"):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def version_row(page, number):
    return page.locator("tbody", has=page.get_by_text(f"v{number}", exact=True))


def read_back_to_traffic(page, chart):
    """The legend's values at the latest moment when its last line was above 0."""
    chart.locator(".plot").focus()
    latest = """(chart) => {
      const values = [...chart.querySelectorAll(".legend b")].map((each) => each.textContent);
      return Number(values.at(-1)) > 0 && values;
    }"""
    return eventually(lambda: chart.evaluate(latest) or page.keyboard.press("ArrowLeft"))


def test_the_page_asks_for_the_token_and_keeps_it_to_itself(page, fleet, tmp_path):
    for path in ("state.json", "signatures/1/split.json"):
        assert fleet.http.get(f"/console/{path}", headers={"authorization": ""}).status_code == 401
    visit(page, fleet.url, "split", "/try")
    expect(page.get_by_label("Token")).to_be_focused()
    sign_in(page, "wrong")
    expect(page.locator(".problem")).to_have_text("That is not this server's token.")
    sign_in(page)
    page.get_by_label("Version", exact=True).select_option(label="v2")
    page.locator("textarea").fill("[21]")
    assert send(page).json() == {"outputs": [42]}
    for language in ("curl", "Python"):
        code, printed = run_copied(page, language, tmp_path, SALVER_AUTH_TOKEN="caller-secret")
        assert "secret" not in code and "42." in printed
    assert page.evaluate("[localStorage.length, document.cookie, sessionStorage.length]") == [0, "", 1]

    page.reload()
    press(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


def test_totals_cover_every_worker(fleet):
    def totals():
        versions = fleet.http.get("/console/state.json").json()["traffic"]["versions"]
        ours = [each["totals"] for each in versions if (each["model"], each["version"]) == ("split", "1")]
        return [sum(each["answered"] for each in ours), sum(sum(each["latencies"]) for each in ours)]

    before = totals()
    for _ in range(20):
        assert fleet.predict("split/versions/1", inputs=[1]).is_success
    assert totals() == [count + 20 for count in before]


def test_canary_shares_and_charts_go_by_version(page, fleet):
    visit(page, fleet.url, "split")
    sign_in(page)
    expect(page.locator("#about")).to_contain_text("2 workers")
    expect(version_row(page, 1).locator(".share")).to_have_text("75%")
    expect(version_row(page, 2).locator(".share")).to_have_text("25%")
    expect(version_row(page, 2)).to_contain_text("TensorFlow")
    for target in ("versions/1", "versions/2", "labels/unknown"):
        fleet.predict(f"split/{target}", inputs=[1])
    press(page, "p99")
    expect(page.get_by_role("region", name="Latency").locator(".figure")).to_contain_text("at p99")
    legends = {"Requests": ["v1", "v2", "no version"], "Latency": ["v1", "v2"], "Batch size": ["v1", "v2"]}
    for title, names in legends.items():
        expect(page.get_by_role("region", name=title).locator(".legend bdi")).to_have_text(names)

    *versions, strays = read_back_to_traffic(page, page.get_by_role("region", name="Errors"))
    assert versions == ["0", "0"] and float(strays) > 0


def test_a_held_version_says_why_and_can_be_promoted(page, fleet):
    assert fleet.predict("guarded", inputs=[1]).is_success
    write_not_a_number(fleet.folder / "guarded/2")
    visit(page, fleet.url, "guarded")
    sign_in(page)
    expect(page.locator(".title .badge")).to_have_text("Serving, v2 held back")
    expect(page.locator(".reports .problems")).to_contain_text("y is NaN on 1 of 1")
    press(page, "Promote…")
    sign_in(page, "caller-secret")
    expect(page.locator("dialog .problem")).to_have_text("That is not this server's admin token.")
    sign_in(page, "admin-secret")
    expect(page.locator(".reports .badge")).to_have_text("Promoted")
    expect(version_row(page, 2).locator(".share")).to_have_text("100%")
    assert "NaN" in fleet.predict("guarded", inputs=[1]).text
    assert "admin-secret" not in page.evaluate("JSON.stringify(sessionStorage)")


def test_load_errors_missing_models_and_a_server_that_stops(page, tmp_path):
    base = write_scaler(tmp_path / "<img src=x>/1", 2).parent
    (write_scaler(base / "2", 2) / "variables/variables.index").write_text("damaged")
    configure = partial(model_config, tmp_path / "config", model_version_policy={"all": {}})
    flags = ("--console", "--model_config_file_poll_wait_seconds=1", "--max_num_load_retries=0")
    with Server(configure({"damaged": base}), *flags, command=TENSORFLOW_MODEL_SERVER) as server:
        configure({"damaged": base, "absent": tmp_path / "absent"})
        page.goto(server.url)
        expect(page.locator("tbody .badge")).to_have_text(["No versions", "Serving, v2 failed"])
        expect(page.locator(".reason")).to_contain_text([str(tmp_path / "absent"), "<img src=x>/2"])
        visit(page, server.url, "absent", "/try")
        expect(page.get_by_text("Nothing to try")).to_be_visible()
        visit(page, server.url, HOSTILE)
        expect(page.get_by_text("No such model")).to_be_visible()
    expect(page.locator("#connection")).to_have_text("Disconnected")
    expect(page.locator("#outage")).to_contain_text("what it last reported")


@pytest.fixture
def proxy(showroom):
    with Proxy(showroom) as running:
        yield running


def test_it_works_under_a_prefix_and_recovers_from_an_outage(page, proxy, tmp_path):
    visit(page, proxy.url, "floats", "/try")
    page.locator("textarea").fill("[7]")
    proxy.down = True
    expect(page.locator("#outage")).to_contain_text("HTTP 502")
    proxy.down = False
    expect(page.locator("#connection")).to_have_text("Live")
    assert send(page).json() == json.loads(run_copied(page, "curl", tmp_path)[1]) == {"outputs": [7]}


def test_a_model_whose_store_has_not_answered_yet_is_listed(page, showroom):
    state = showroom.http.get("/console/state.json").json()
    state["models"] = [state["models"][0] | {"name": "slow", "problem": "", "labels": [], "versions": []}]
    page.route("**/state.json", lambda route: route.fulfill(json=state))
    page.goto(showroom.url)
    expect(page.locator("#connection")).to_have_text("Live")
    assert page.locator("tbody .badge").all_inner_texts() == ["No versions"]


def test_nothing_overflows_a_phone(page, showroom):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(showroom.url)
    expect(page.locator("tbody").first).to_be_visible()
    widths = [page.evaluate("document.documentElement.scrollWidth")]
    for model, tab in ((HOSTILE, ""), (HOSTILE, "/try"), ("digits", "/try")):
        visit(page, showroom.url, model, tab)
        expect(page.locator("h1")).to_have_text(model)
        if tab:
            send(page)
        expect(page.locator(".bars" if tab else "table")).to_be_visible()
        widths.append(page.evaluate("document.documentElement.scrollWidth"))
    assert widths == [360] * 4


def test_the_manuals_example_with_batching_charts_rows(page):
    [command] = re.findall(r"```sh\n(.*?)\n```", (ROOT / "docs/console.md").read_text("utf-8"), re.DOTALL)
    program, *arguments = command.split()
    start = [Path(sys.executable).with_name(program), *arguments]
    with Server("--engine=tensorflow", "--enable_batching", command=start, cwd=ROOT) as server:
        page.goto(server.url)
        expect(page.locator("#connection")).to_have_text("Live")
        assert server.predict("digits", inputs=[[0] * 784] * 3).is_success
        chart = page.get_by_role("region", name="Batch size")
        expect(chart.locator(".legend bdi")).to_have_text(["digits", "rows, all models"])
        assert read_back_to_traffic(page, chart)[-1] == "3"


def test_rates_percentiles_and_margins_from_known_readings(page, showroom):
    script = """async () => {
      const { History, quantile } = await import("./console/status/history.js");
      const { margin } = await import("./console/status/engines.js");
      const reading = (answered, failed, failures) => ({
        versions: [{ model: "m", version: "1", totals: { answered, failed, runs: 0, requests_run: 0, latencies: [] } }],
        failures: [{ model: "m", count: failures }],
        batching: { batches: 0, rows: 0 },
      });
      const history = new History();
      [reading(100, 1, 1), reading(130, 3, 8), reading(4, 0, 8)].forEach((each, i) => history.add(each, 2000 * i));
      const routes = [["openvino", 2.7], ["tensorflow", 0.4], ["tensorflow", 1], ["tensorflow", 0]];
      return {
        flows: history.intervals.map(({ flows }) => flows.map((flow) => [flow.version, flow.answered, flow.failed])),
        quantiles: [0.5, 0.99].map((share) => quantile([0, 80, 20, 0], [1, 2, 4], share)),
        margins: routes.map(([engine, speedup]) => margin({ engine, speedup })),
      };
    }"""
    page.goto(showroom.url)
    assert page.evaluate(script) == {
        "flows": [[["1", 30, 2], [None, 0, 5]], []],  # a total that falls is no traffic
        "quantiles": pytest.approx([1.625, 3.9]),
        "margins": ["2.7\xd7 TensorFlow's speed", "2.5\xd7 OpenVINO's speed", None, None],
    }
