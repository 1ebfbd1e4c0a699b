"""Each server command in the manuals is started, and the `curl` lines after it are run against it."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.server.support import run
from tests.support.paths import ROOT
from tests.support.server import Server


def examples(page):
    found = []
    for block in re.findall(r"```sh\n(.*?)\n```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL):
        if block.startswith("curl"):
            found[-1][1].append(block)
        else:
            found.append((block, []))
    return found


PAGES = ("migrating.md", "operating.md", "api.md", "security.md", "differences.md")
EXAMPLES = [example for page in PAGES for example in examples(page)]


@pytest.mark.parametrize(("start", "calls"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example(start, calls):
    shell = ("sh", "-c", f'exec env {start} --host=127.0.0.1 "$@"', "sh")  # the free ports come last, and so win
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with Server(command=shell, env=path, cwd=ROOT) as server:
        replies = [
            run("sh", "-c", f"{call.replace('localhost:8501', server.url)} --noproxy '*'", cwd=ROOT) for call in calls
        ]
    assert replies and all(reply.returncode == 0 and reply.stdout for reply in replies), replies
