"""The try-it form, in Chromium."""

import base64
import io
import json
import random
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from salver.wire.proto.messages import Example
from tests.console.models import HOSTILE
from tests.console.support import press, run_copied, send, visit, watched
from tests.support.paths import DIGITS

DROP = """async (zone, bytes) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.from(bytes)], "dropped.png"));
  zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture
def page(tab, showroom):
    """The console is loaded once. Leaving a model's page discards its form."""
    with watched(tab):
        tab.goto(f"{showroom.url}/#/")
        expect(tab.locator("h1")).to_have_text("Overview")
        yield tab


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def choose_image(page, content):
    """Choosing one sends it."""
    with page.expect_response(lambda reply: reply.request.method == "POST") as waiting:
        page.locator("[type=file]").set_input_files({"name": "a.png", "mimeType": "image/png", "buffer": content})
    return waiting.value


def best(page):
    return page.locator(".scores .figure strong").first


def test_a_digit_is_read_from_the_example_a_drawing_and_a_dropped_scan(page, showroom, tmp_path):
    visit(page, showroom.url, "digits", "/try")
    reply = send(page)
    expect(best(page)).to_have_text("7")
    expect(page.locator(".bars li")).to_have_count(10)
    assert json.loads(run_copied(page, "curl", tmp_path)[1]) == reply.json()

    pad = page.locator(".pad").bounding_box()
    page.mouse.move(pad["x"] + 40, pad["y"] + 30)  # far from the middle
    page.mouse.down()
    page.mouse.move(pad["x"] + 36, pad["y"] + 190)
    page.mouse.up()
    expect(best(page)).to_have_text("1")

    seven = np.uint8(json.loads((DIGITS.parent / "request.json").read_text())["instances"]).reshape(28, 28)
    page.locator(".drop").evaluate(DROP, list(encoded(Image.fromarray(255 - seven))))  # dark ink on white
    expect(best(page)).to_have_text("7")

    page.locator(".drop").evaluate(DROP, list(b"no image"))
    expect(page.locator(".drop .problem")).to_contain_text("dropped.png is not an image")


@pytest.mark.parametrize("model", ["channels_last", "channels_first"])
def test_pixels_are_laid_out_and_scaled_as_chosen(page, showroom, model):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 16, 3), np.uint8)
    scaled = {
        "none": pixels,
        "unit": pixels / 255,
        "tf": pixels / 127.5 - 1,
        "torch": (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
        "caffe": pixels[..., ::-1] - [103.939, 116.779, 123.68],
    }
    visit(page, showroom.url, model, "/try")
    choose_image(page, encoded(Image.fromarray(pixels)))
    for name, expected in reversed(scaled.items()):
        with page.expect_response(lambda reply: reply.request.method == "POST") as waiting:
            page.get_by_label("Pixel values").select_option(name)
        [echo] = np.array(waiting.value.json()["outputs"])
        np.testing.assert_allclose(echo if model == "channels_last" else echo.transpose(1, 2, 0), expected, atol=1e-4)


@pytest.mark.parametrize(("model", "detections"), [("normalised", 2), ("pixels", 1)])
def test_boxes_lie_where_the_detector_says(page, showroom, tmp_path, model, detections):
    visit(page, showroom.url, model, "/try")
    reply = choose_image(page, encoded(Image.new("RGB", (200, 100), "teal")))
    expect(page.locator(".box")).to_have_text(["class 17 · 90%"])
    scene, box = (page.locator(each).bounding_box() for each in (".scene", ".box"))
    found = np.array([box["x"] - scene["x"], box["y"] - scene["y"], box["width"], box["height"]])
    np.testing.assert_allclose(found / ([scene["width"], scene["height"]] * 2), [0.2, 0.1, 0.7, 0.4], atol=0.01)
    page.get_by_label("Lowest score").fill("0")
    expect(page.locator(".box")).to_have_count(detections)
    code, printed = run_copied(page, "curl", tmp_path)
    assert len(code) > 2**17 and json.loads(printed) == reply.json()  # too long for one argument


def test_a_file_is_sent_untouched_and_shown_as_tensorflow_decodes_it(page, showroom, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown on its side
    photo = encoded(Image.new("RGB", (60, 40), "orange"), "JPEG", exif=exif)
    visit(page, showroom.url, "automl_like", "/try")
    assert send(page).ok
    reply = choose_image(page, photo)
    assert reply.request.post_data_json["inputs"]["image_bytes"] == [{"b64": base64.b64encode(photo).decode()}]
    expect(page.locator(".preview canvas")).to_have_attribute("width", "60")
    [labels] = reply.json()["outputs"]["labels"]
    expect(page.locator(".bars bdi")).to_have_text(labels)
    assert labels[0] in run_copied(page, "Python", tmp_path)[1]


def test_an_image_can_be_pasted_and_code_copied_on_plain_http(page, showroom):
    visit(page, showroom.url, "automl_like", "/try")
    page.locator(".preview").click()
    page.evaluate("""async () => {
      const canvas = Object.assign(document.createElement("canvas"), { width: 33 });
      const png = await new Promise((done) => canvas.toBlob(done));
      await navigator.clipboard.write([new ClipboardItem({ "image/png": png })]);
    }""")
    page.keyboard.press("ControlOrMeta+V")
    expect(page.locator(".preview canvas")).to_have_attribute("width", "33")

    # Only localhost and HTTPS have navigator.clipboard.
    page.evaluate("void Object.defineProperty(navigator, 'clipboard', { value: null, configurable: true })")
    press(page, "Copy the code")
    copied = page.evaluate("delete navigator.clipboard; navigator.clipboard.readText()")
    assert copied.startswith(f"curl '{showroom.url}/v1/models/automl_like:predict'")


def test_features_mean_the_same_to_classify_and_inside_a_serialized_example(page, showroom, tmp_path):
    features = {"feature_name1": ["sample1", "é"], "feature_name2": [1, 2.5], "feature_name3": -3}
    visit(page, showroom.url, "estimator_classifier", "/try")
    replies = {}
    for signature in ("classification", "predict"):
        page.get_by_label("Signature").select_option(label=signature)
        for name, value in features.items():
            page.get_by_label(name).fill(json.dumps(value))
        replies[signature] = send(page).json()
        expect(page.locator(".bars").last.locator("bdi")).to_have_text(["low", "medium", "high"])
        assert "medium" in run_copied(page, "Python", tmp_path)[1]
    scores = [[score for _, score in pairs] for pairs in replies["classification"]["results"]]
    assert replies["predict"]["outputs"]["probabilities"] == scores

    for unfit in (2**63, 1.5):
        page.get_by_label("feature_name3").fill(str(unfit))
        press(page, "Send")
        assert "feature_name3 takes whole numbers" in page.locator(".reply").inner_text()

    visit(page, showroom.url, "estimator_regressor", "/try")
    [value] = send(page).json()["results"]
    assert float(page.locator(".reply .figure").inner_text()) == pytest.approx(value, rel=1e-4)


def test_an_unknown_feature_is_of_the_type_that_was_typed(page, showroom, tmp_path):
    visit(page, showroom.url, "featureless", "/try")
    page.locator("textarea").fill('{"whole": 1.0, "mixed": [2.0, 2.5, 1e2], "count": 3, "text": "4.0"}')
    [[[label, _]]] = send(page).json()["results"]
    copied = re.search(r"[\w-]{40,}=*", run_copied(page, "Python", tmp_path)[1])[0]
    expected = {
        "whole": {"float_list": {"value": [1]}},
        "mixed": {"float_list": {"value": [2, 2.5, 100]}},
        "count": {"int64_list": {"value": [3]}},
        "text": {"bytes_list": {"value": [b"4.0"]}},
    }
    for sent in label, copied:
        assert Example.FromString(base64.urlsafe_b64decode(sent)) == Example(features={"feature": expected})


def test_hostile_names_stay_text_on_the_page_and_in_copied_code(page, tmp_path):
    page.locator("a.name", has_text="onerror").click()
    expect(page.locator("h1")).to_have_text(HOSTILE)
    expect(page.locator("td .chip")).to_have_text(HOSTILE)
    page.get_by_role("link", name="Try it").click()
    page.get_by_label("Version", exact=True).select_option(f"label {HOSTILE}")
    page.locator("textarea").fill(json.dumps([HOSTILE + "\nJSON\n\x1b\u202e😀"]))
    reply = send(page)
    expect(best(page)).to_have_text(HOSTILE)
    code, printed = run_copied(page, "curl", tmp_path)
    assert "/labels/" in code and json.loads(printed) == reply.json()
    python, printed = run_copied(page, "Python", tmp_path)
    assert repr(HOSTILE) in printed
    assert (code + python).replace("\n", "").isprintable()

    page.locator("textarea").fill(json.dumps([{"<img src=x>": 1}]))
    assert send(page).status == 400
    expect(page.locator(".reply .notice")).to_contain_text("<img src=x>")


@pytest.mark.parametrize(
    ("model", "values", "in_python"),
    [
        ("integers", "[9007199254740993, -9223372036854775808]", "9007199254740993"),
        ("floats", "[NaN, -Infinity, 0.5]", "-inf"),
    ],
)
def test_numbers_that_plain_json_would_lose(page, showroom, tmp_path, model, values, in_python):
    visit(page, showroom.url, model, "/try")
    page.locator("textarea").fill(values)
    page.keyboard.press("Control+Enter")
    expect(page.locator(".reply pre")).to_have_text(values)
    press(page, "JSON")
    expect(page.locator(".reply pre")).to_have_text(f'{{ "outputs": {values} }}')
    assert in_python in run_copied(page, "Python", tmp_path)[1]


@pytest.mark.parametrize(
    ("model", "outputs"), [("floats", {"y": [1], "z": [2]}), (HOSTILE, [1])], ids=["more", "fewer"]
)
def test_a_canarys_reply_with_other_outputs_than_the_forms_is_shown_whole(page, showroom, model, outputs):
    visit(page, showroom.url, model, "/try")
    page.route("**/*:predict", lambda route: route.fulfill(json={"outputs": outputs}), times=1)
    send(page)
    page.locator(".reply .actions").wait_for()
    assert json.loads(page.locator(".reply .body").inner_text()) == {"outputs": outputs}


def test_any_json_survives_the_pages_reader_and_writers(page):
    draw = random.Random(0)
    texts = ["NaN", '"Infinity', "\\", '\\"', "12345678901234567890", "__proto__", "\u2028\U000e0001", ""]

    def value(depth):
        leaves = [draw.choice(texts), draw.getrandbits(64) - 2**63, draw.random() / 1e9, float("inf"), True, None]
        if depth == 0:
            return draw.choice(leaves)
        members = [value(draw.randrange(depth)) for _ in range(draw.randrange(4))]
        return draw.choice([members, dict(zip(draw.sample(texts, 3), members, strict=False))])

    values = [value(4) for _ in range(300)]
    script = """async (texts) => {
      const { parse, pretty, stringify } = await import("./console/trying/json.js");
      return [stringify, pretty].map((write) => texts.map((text) => write(parse(text))));
    }"""
    for written in page.evaluate(script, list(map(json.dumps, values))):
        assert list(map(json.loads, written)) == values


def test_every_prefilled_example_works_or_the_form_says_why_not(page, showroom):
    visit(page, showroom.url, "assorted", "/try")
    choice = page.get_by_label("Signature")
    for name in ("blob", "centre", "constant", "divide", "double_float16", "drop_first", "echo_bool"):
        choice.select_option(label=name)
        assert send(page).ok, name
        expect(page.locator(".reply .output").first).to_be_visible()
    choice.select_option(label="double_complex64")
    expect(page.get_by_text("This signature needs gRPC")).to_be_visible()
    expect(page.get_by_role("button", name="Send")).to_be_disabled()

    visit(page, showroom.url, "counter", "/try")
    expect(page.get_by_text(re.compile("may change the model's state"))).to_be_visible()
    page.locator("textarea").fill("[1,")
    press(page, "Send")
    expect(page.locator(".reply .notice")).to_contain_text("x is not valid JSON")
    expect(page.locator("textarea")).to_be_focused()
