"""Driving the console as its user does."""

import os
import subprocess
import sys
from urllib.parse import quote

from google.protobuf import text_format

from salver.wire.messages import ModelServerConfig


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
    script = folder / "copied"
    script.write_text(code, "utf-8")
    environment = os.environ | {"no_proxy": "*", "PYTHONUTF8": "1"} | variables
    command = ["sh" if language == "curl" else sys.executable, script]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    assert not (folder / "pwned").exists()
    return code, done.stdout
