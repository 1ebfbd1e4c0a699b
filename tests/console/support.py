"""Driving the console as its user does."""

import io
import os
import subprocess
import sys
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path
from unittest.mock import patch
from urllib.parse import quote, urlsplit

from google.protobuf import text_format

from salver.wire.proto.messages import ModelServerConfig

POLL_SOONER = "{ const later = setTimeout; setTimeout = (run, ms) => later(run, Math.min(ms, 200)); }"
TENSORFLOW_MODEL_SERVER = (
    Path(sys.executable).with_name("tensorflow_model_server"),
    "--host=127.0.0.1",
    "--engine=tensorflow",
)


def model_config(file, paths, labels=None, **fields):
    """The flag for a config of these base paths, by name."""
    entries = [
        {"name": name, "base_path": str(path), "model_platform": "tensorflow", **fields}
        | {"version_labels": (labels or {}).get(name, {})}
        for name, path in paths.items()
    ]
    draft = file.with_name("draft")
    draft.write_text(text_format.MessageToString(ModelServerConfig(model_config_list={"config": entries})), "utf-8")
    return f"--model_config_file={draft.replace(file)}"


@contextmanager
def watched(page):
    """Every test also shows that the page throws nothing, keeps to its policy, and talks to one origin."""
    origins, faults = set(), []
    listeners = {
        "request": lambda request: origins.add(urlsplit(request.url).netloc),
        "pageerror": lambda error: faults.append(error),
        "dialog": lambda dialog: (faults.append(dialog.message), dialog.dismiss()),
        "console": lambda line: "Content Security Policy" in line.text and faults.append(line.text),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    try:
        yield page
        assert page.locator("img:not(.brand img)").count() == 0
        assert not faults, faults
        assert origins <= {urlsplit(page.url).netloc}, origins
    finally:
        for event, listener in listeners.items():
            page.remove_listener(event, listener)


def visit(page, url, model, tab=""):
    page.goto(f"{url}/#/models/{quote(model, safe='')}{tab}")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def send(page):
    """The reply to the form as it stands."""
    with page.expect_response(lambda reply: reply.request.method == "POST") as waiting:
        press(page, "Send")
    return waiting.value


def run_copied(page, language, folder, **variables):
    """Copy the call, run it, and give the code and what it printed."""
    press(page, language)
    page.evaluate("navigator.clipboard.writeText('')")
    press(page, "Copy the code")
    while not (code := page.evaluate("navigator.clipboard.readText()")):
        page.wait_for_timeout(20)
    with chdir(folder), patch.dict(os.environ, no_proxy="*", **variables):
        printed = (_run_shell if language == "curl" else _run_python)(code)
    assert not (folder / "pwned").exists()
    return code, printed


def _run_shell(code):
    Path("copied").write_text(code, "utf-8")
    done = subprocess.run(["sh", "copied"], capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


def _run_python(code):
    with redirect_stdout(io.StringIO()) as printed:
        exec(code, {})
    return printed.getvalue()
