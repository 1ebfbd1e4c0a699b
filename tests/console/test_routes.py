"""The console's server side, with no browser."""

import re
import subprocess
import sys
import zipfile

import pytest

from salver.console.routes import read_assets
from salver.console.signatures import pixel_layout
from salver.savedmodel.specs import TensorSpec
from tests.console.support import TENSORFLOW_MODEL_SERVER
from tests.support.paths import DIGITS, ROOT
from tests.support.server import Server, eventually

STATIC = ROOT / "src/salver/console/static"
FILES = [path for path in STATIC.rglob("*") if path.is_file()]


def test_every_file_is_served_under_a_strict_policy(showroom):
    for file in FILES:
        reply = showroom.http.get("/" if file.name == "index.html" else f"/console/{file.relative_to(STATIC)}")
        assert reply.content == file.read_bytes()
        assert reply.headers["x-content-type-options"] == "nosniff"
        assert reply.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")


@pytest.mark.parametrize("path", ["%2e%2e/section.py", "status", "signatures/2/digits.json", "signatures/1/no.json"])
def test_nothing_else_is(showroom, path):
    reply = showroom.http.get(f"/console/{path}")
    assert reply.status_code == 404 and reply.json()["error"]


@pytest.mark.parametrize("path", ["/console", "/console/"])
def test_the_folder_leads_to_the_page(showroom, path):
    assert showroom.http.get(path, follow_redirects=True).content == read_assets()[b"/"].body
    assert showroom.http.post("/").status_code == 404


def test_the_log_says_where_the_page_is(showroom):
    url = eventually(lambda: re.search(r"The console is at (\S+)", showroom.log))[1]
    assert showroom.http.get(url).content == read_assets()[b"/"].body


def test_a_guess_at_the_metrics_path_is_told_the_real_one(showroom):
    path = re.search(r"the metrics are at (\S+)\.", showroom.http.get("/metrics").json()["error"])[1]
    assert "# TYPE salver_requests" in showroom.http.get(path).text


def test_tensorflow_model_server_has_it_only_on_request():
    """The test of load errors, in test_status.py, asks for it."""
    with Server(f"--model_base_path={DIGITS}", command=TENSORFLOW_MODEL_SERVER) as server:
        assert [server.http.get(path).status_code for path in ("/", "/console/state.json")] == [404] * 2


@pytest.mark.parametrize(
    ("alias", "dtype", "shape", "layout"),
    [
        ("x", "float32", (-1, 224, 200, 3), ("NHWC", 224, 200, 3)),
        ("x", "uint8", (1, -1, -1, 3), ("NHWC", -1, -1, 3)),
        ("x", "float32", (-1, 3, 64, 32), ("NCHW", 64, 32, 3)),
        ("x", "float32", (-1, 784), ("NP", 28, 28, 1)),
        ("x", "float32", (-1, 28, 28), ("NHW", 28, 28, 1)),
        ("image", "uint8", (-1, -1, 3), ("HWC", -1, -1, 3)),
        ("sequence", "float32", (-1, -1, 3), None),
        ("embedding", "float32", (-1, 256), None),
        ("x", "float32", (-1, 2, 2, 3), None),
        ("image", "string", (-1, 784), None),
        ("image", "float32", None, None),
    ],
)
def test_which_inputs_look_like_images(alias, dtype, shape, layout):
    found = pixel_layout(alias, TensorSpec("x:0", dtype, shape))
    assert (found and tuple(found.values())) == layout


@pytest.mark.slow  # it fetches the build backend
def test_the_wheel_holds_the_page(tmp_path):
    subprocess.run([sys.executable, "-m", "uv", "build", "--out-dir", tmp_path, ROOT], check=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {str(file.relative_to(ROOT / "src")) for file in FILES} <= set(archive.namelist())
