"""What the console shows is so, and is so now. In Chromium and Firefox, behind a proxy's prefix."""

import io
import json
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from playwright.sync_api import expect

import salver
from salver.wire.dtypes import string_array
from tests.console.models import write_echo, write_fixed, write_not_a_number
from tests.console.proxy import Proxy
from tests.console.support import model_config, press, visit, watched
from tests.rollout.models import ADMIN, TOKEN
from tests.support.onnx_models import write_hub_folder, write_onnx_scaler
from tests.support.paths import DIGITS, LEGACY
from tests.support.server import Server, eventually
from tests.support.tiny_models import remove_at_once, write_accumulator, write_scaler

pytestmark = pytest.mark.slow

STEP = """class Model:
    inputs, outputs = {"x": "float32[-1]"}, {"y": "float32[-1]"}
    def predict(self, inputs):
        return {"y": inputs["x"] * 0 + 7}
"""
PASTE = """(bytes) => {
  const files = [new File([Uint8Array.from(bytes)], "pasted.png", { type: "image/png" })];
  document.body.dispatchEvent(Object.assign(new Event("paste", { bubbles: true }), { clipboardData: { files } }));
}"""


def write_models(folder):
    def fixed(name, **outputs):
        write_fixed(folder / name / "1", "x", "float32", (-1,), outputs)

    for version in 1, 2:
        write_scaler(folder / f"scale/{version}", version)
    fixed("price", y=np.float32([134492.64]))
    fixed("keyed", key=string_array([b"row-1"], (1, 1)), y=np.float32([[0.35]]))
    fixed("ranker", scores=np.float32([[0.9, 0.8]]))
    fixed(
        "labelled", dense=np.float32([[0.25, 0.75]]), labels=string_array([b"b"], (1, 1)), scores=np.float32([[0.75]])
    )
    write_echo(folder / "any_size/1", "photo", "uint8", (1, -1, -1, 3))
    write_accumulator(folder / "counter/1")
    write_onnx_scaler(folder / "onnx/1", 2)
    salver.export(write_hub_folder(folder.with_name("hub"), classifier=True), folder / "text")
    salver.export(tf.function(lambda x: {"y": 2 * x}, [tf.RaggedTensorSpec([None, None])]), folder / "ragged")
    (folder / "step/1").mkdir(parents=True)
    (folder / "step/1/model.py").write_text(STEP)
    for path in DIGITS, LEGACY / "models/estimator_classifier", LEGACY / "models/automl_like":
        (folder / ("digits" if path == DIGITS else path.name)).symlink_to(path)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    write_models(folder := tmp_path_factory.mktemp("truth") / "models")
    paths = {path.name: path for path in folder.iterdir()}
    config = model_config(folder.with_name("config"), paths, model_version_policy={"all": {}})
    with Server(config, "--engine=tensorflow", "--allow_python") as running:
        yield running


@pytest.fixture
def page(any_tab):
    size = any_tab.viewport_size
    try:
        with watched(any_tab):
            yield any_tab
    finally:
        any_tab.goto("about:blank")
        any_tab.set_viewport_size(size)


@pytest.fixture
def proxy(server):
    with Proxy(server) as running:
        yield running


def trying(page, proxy, model):
    visit(page, proxy.url, model, "/try")
    expect(page.locator("h1")).to_have_text(model)
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    return page.locator(".reply")


def answered(page, proxy, model):
    reply = trying(page, proxy, model)
    press(page, "Send")
    expect(reply).to_contain_text("From v1")
    return reply


def test_results_are_shown_as_they_are(page, proxy):
    expect(answered(page, proxy, "price").locator(".figure")).to_have_text("134492.64")
    expect(answered(page, proxy, "keyed").locator(".output")).to_have_text(
        [re.compile("key.*row-1"), re.compile("y.*0.35$")]
    )
    expect(answered(page, proxy, "ranker").locator(".bars b")).to_have_text(["0.9", "0.8"])
    expect(answered(page, proxy, "labelled").locator(".output > header strong")).to_have_text(["scores", "dense"])


def test_each_kind_of_model_answers_its_prefilled_example(page, proxy):
    expect(answered(page, proxy, "onnx").locator(".figure")).to_have_text("1")
    expect(answered(page, proxy, "step").locator(".figure")).to_have_text("7")
    expect(answered(page, proxy, "text").locator(".bars bdi")).to_have_text(["no", "yes"])
    assert json.loads(answered(page, proxy, "ragged").locator("pre").inner_text()) == [[1], [1, 1.6]]
    for model in "automl_like", "any_size", "digits":
        reply = trying(page, proxy, model)
        page.locator("form").get_by_role("button", name="JSON").click()
        press(page, "Send")
        expect(reply).to_contain_text("From v1")


def test_a_reply_names_its_version_and_shows_when_it_is_stale(page, proxy):
    reply, version = trying(page, proxy, "scale"), page.get_by_label("Version", exact=True)
    version.select_option(label="v1")
    with proxy.holding(":predict"):
        press(page, "Send")
        expect(reply).to_contain_text("Waiting for the reply")
        version.select_option(label="v2")
    expect(reply).to_contain_text("From v1")
    expect(reply.locator(".staleness")).to_contain_text("version has changed")
    press(page, "Send")
    expect(reply).to_contain_text("From v2")
    expect(reply.locator(".staleness")).to_be_hidden()
    page.locator("textarea").fill("[3]")
    expect(reply.locator(".staleness")).to_contain_text("request has changed")


def test_a_slow_call_can_be_cancelled_and_a_double_click_runs_once(page, proxy):
    reply = trying(page, proxy, "counter")
    page.get_by_role("button", name="Send").dblclick(delay=60)
    expect(reply).to_contain_text("From v1")
    assert len(proxy.posts) == 1
    page.locator("textarea").fill("[2]")
    with proxy.holding(":predict"):
        press(page, "Send")
        press(page, "Cancel")
        expect(reply).to_contain_text("may have run all the same")


def test_bad_json_is_told_its_place_and_its_fault(page, proxy):
    trying(page, proxy, "price")
    faults = {
        "[[1,2,]]": "line 1, column 6: the last item has a comma after it",
        "[[1 2]]": "line 1, column 5: a comma is missing",
        "[[.5]]": "line 1, column 3: write .5 as 0.5",
        "[1,\n cat]": "line 2, column 2: put cat in double quotes",
        '["a]': "line 1, column 2: this quote is never closed",
        "[[1]": "line 1, column 5: a “]” is missing",
        "{a: 1}": "line 1, column 2: a name in double quotes is missing",
    }
    for text, fault in faults.items():
        page.locator("textarea").fill(text)
        expect(page.locator("form .problem")).to_contain_text(fault)


def test_features_keep_what_was_typed_and_say_what_they_take(page, proxy):
    trying(page, proxy, "estimator_classifier")
    page.get_by_label("feature_name2").fill("[7]")
    page.get_by_label("Signature").select_option(label="predict")
    expect(page.get_by_label("feature_name2")).to_have_value("[7]")
    expect(page.locator("[aria-invalid] + .problem")).to_have_text("It takes 2 numbers, and has 1.")


def test_signatures_that_do_not_load_leave_no_old_form(page, proxy):
    trying(page, proxy, "scale")
    page.locator("textarea").fill("[9]")
    proxy.refused = "/signatures/"
    page.get_by_label("Version", exact=True).select_option(label="v1")
    expect(page.locator("form .notice")).to_contain_text("signatures of v1 could not be read")
    expect(page.get_by_label("The call as code")).to_be_hidden()
    proxy.refused = None
    expect(page.locator("textarea")).to_have_value("[9]")


def test_the_pad_on_a_phone(page, proxy):
    page.set_viewport_size({"width": 360, "height": 640})
    reply, pad = trying(page, proxy, "digits"), page.locator(".pad")
    example = pad.evaluate("(pad) => pad.toDataURL()")
    pad.click(button="right")
    assert pad.evaluate("(pad) => pad.toDataURL()") == example and not proxy.posts
    Image.new("L", (28, 28)).save(file := io.BytesIO(), "PNG")
    page.evaluate(PASTE, list(file.getvalue()))
    expect(reply.locator(".figure")).to_be_in_viewport()
    press(page, "Clear")
    expect(reply).to_contain_text("Nothing sent yet")


def test_a_models_colour_follows_its_folder(page, tmp_path):
    base, badge = write_scaler(tmp_path / "m/1", 2).parent, page.locator(".title .badge")
    flags = "--guard_rollouts", "--engine=tensorflow", "--model_config_file_poll_wait_seconds=1"
    with Server(model_config(tmp_path / "config", {"m": base}), *flags, env=ADMIN) as server, Proxy(server) as proxy:
        assert server.predict("m", inputs=[1]).is_success
        visit(page, proxy.url, "m")
        expect(page.locator("tbody")).to_contain_text(re.compile(r"TensorFlow.*original precision.*about [\d.]+ MB"))
        held = write_not_a_number(base / "2")
        expect(page.get_by_role("button", name="Promote…")).to_be_visible()
        remove_at_once(held)
        expect(badge).to_have_text("Serving")
        expect(page.get_by_role("button", name="Promote…")).to_have_count(0)

        shutil.rmtree(write_scaler(tmp_path / "3", 2) / "variables")
        (tmp_path / "3").rename(base / "3")
        expect(badge).to_have_text("Serving, v3 cannot load yet")
        write_scaler(base / "4", 2)
        expect(badge).to_have_text("Serving")
        base.rename(tmp_path / "away")
        expect(badge).to_have_class(re.compile("warn"))
        expect(page.locator("main .notice")).to_contain_text("Could not find base path")

        model_config(tmp_path / "config", {})
        expect(page.get_by_text("No such model")).to_be_visible()
        model_config(
            tmp_path / "config", {"m": tmp_path / "away"}, model_version_policy={"specific": {"versions": [9]}}
        )
        expect(page.locator("main .notice.bad")).to_contain_text("Version 9 of servable m, which its policy names")
        expect(badge).to_have_class(re.compile("bad"))


def test_a_promotion_that_is_under_way_says_so(page, tmp_path):
    base = write_scaler(tmp_path / "m/1", 2).parent
    with Server(base, "--guard_rollouts", "--engine=tensorflow", env=ADMIN) as server, Proxy(server) as proxy:
        assert server.predict("m", inputs=[1]).is_success
        write_not_a_number(base / "2")
        visit(page, proxy.url, "m")
        press(page, "Promote…")
        page.get_by_label("Admin token").fill(TOKEN)
        with proxy.holding(":promote"):
            press(page, "Promote")
            eventually(lambda: proxy.posts)
            page.keyboard.press("Escape")
            expect(page.locator("dialog")).to_contain_text("The promotion is under way")
            expect(page.get_by_role("button", name="Cancel")).to_be_disabled()
        expect(page.locator(".reports .badge")).to_have_text("Promoted")
        expect(page.locator("dialog")).to_have_count(0)


def test_models_that_are_not_loaded_and_names_that_are_unknown(page, tmp_path):
    for name in "real", "spare":
        write_scaler(tmp_path / name / "1", 2)
    with Server(tmp_path, "--load_on_demand", "--engine=tensorflow") as server, Proxy(server) as proxy:
        page.goto(f"{proxy.url}/")
        expect(page.locator(".unloaded a")).to_have_text(["real", "spare"])
        for name in "real", *"aabbccddee":
            server.predict(name, inputs=[1])
        expect(page.get_by_role("region", name="Requests").locator(".legend bdi")).to_have_text(
            ["real", "no known model"]
        )
        visit(page, proxy.url, "spare", "/try")
        press(page, "Load it")
        expect(page.get_by_role("button", name="Send")).to_be_enabled()
