import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console import models
from tests.console.models import HOSTILE
from tests.console.support import POLL_SOONER, model_config
from tests.support.paths import ASSORTED, DIGITS, LEGACY
from tests.support.server import PATIENCE, Server, free_port
from tests.support.tiny_models import write_accumulator

UNUSED = ("background-networking", "component-update", "sync", "quic", "gpu", "software-rasterizer")


@pytest.fixture(scope="session")
def showroom(tmp_path_factory):
    """A server with a model of each kind that the page treats differently."""
    folder = tmp_path_factory.mktemp("showroom")
    models.write_echo(folder / "channels_last/1", "photo", "float32", (-1, 8, 16, 3))
    models.write_echo(folder / "channels_first/1", "photo", "float32", (-1, 3, 8, 16))
    models.write_echo(folder / "integers/1", "x", "int64", (-1,))
    models.write_echo(folder / "floats/1", "x", "float32", (-1,))
    models.write_example_echo(folder / "featureless/1")
    models.write_normalised_detector(folder / "normalised/1")
    models.write_pixel_detector(folder / "pixels/1")
    write_accumulator(folder / "counter/1")
    stored = [
        ASSORTED,
        *(LEGACY / "models" / name for name in ("automl_like", "estimator_classifier", "estimator_regressor")),
    ]
    paths = {path.name: path for path in (*folder.iterdir(), *stored)} | {"digits": DIGITS}
    paths[HOSTILE] = models.write_hostile(folder / "hostile/1").parent
    config = model_config(folder / "config", paths, {HOSTILE: {HOSTILE: 1}})
    with Server(config, "--engine=tensorflow", "--allow_version_labels_for_unavailable_models") as running:
        yield running


# Playwright keeps an event loop running on this thread, which no other module's tests may meet.
@pytest.fixture(scope="module")
def playwright():
    expect.set_options(timeout=PATIENCE * 500)
    with sync_playwright() as running:
        yield running


def _program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"This test needs {names[0]} on PATH")


@pytest.fixture(scope="module")
def tab(playwright):
    """In Chromium. A module's tests share it, since a new one costs more than most of them."""
    flags = ["--no-first-run", "--no-proxy-server", *(f"--disable-{feature}" for feature in UNUSED)]
    browser = playwright.chromium.launch(executable_path=_program("chromium", "chromium-browser"), args=flags)
    page = browser.new_page(permissions=["clipboard-read", "clipboard-write"], locale="en-US")
    page.set_default_timeout(PATIENCE * 500)
    return page


@pytest.fixture(scope="module")
def firefox_tab(playwright):
    """Its own calls to other hosts go to a proxy on loopback that is not there."""
    proxy = {"type": 1, "http": "127.0.0.1", "ssl": "127.0.0.1", "http_port": (port := free_port()), "ssl_port": port}
    preferences = {f"network.proxy.{name}": value for name, value in (proxy | {"failover_direct": False}).items()}
    browser = playwright.firefox.launch(
        channel="moz-firefox", executable_path=_program("firefox-esr", "firefox"), firefox_user_prefs=preferences
    )
    page = browser.new_page()
    page.set_default_timeout(PATIENCE * 500)
    return page


@pytest.fixture(
    scope="module", params=["tab", pytest.param("firefox_tab", marks=pytest.mark.slow)], ids=["chromium", "firefox"]
)
def any_tab(request):
    (page := request.getfixturevalue(request.param)).add_init_script(POLL_SOONER)
    return page
