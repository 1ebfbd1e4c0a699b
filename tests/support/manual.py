"""Running the manual's examples."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.support.paths import ROOT
from tests.support.server import Server


def blocks(page, language=r"\w+"):
    """(language, code) pairs."""
    return re.findall(rf"```({language})\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


def serve(command):
    program, verb, *arguments = shlex.split(command)
    assert (program, verb) == ("salver", "serve")
    return Server(*arguments)


def shell(command):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return subprocess.check_output(["sh", "-ec", command], text=True, env={**os.environ, "PATH": path})


def curl(command, server):
    return shell(f"{command.strip().replace('localhost:8501', server.url)} --silent --noproxy '*'")


def run_page(page):
    """What each line of its first shell block prints. Later lines reach the server that an earlier one starts."""
    printed = []
    with ExitStack() as stack:
        for line in blocks(page, "sh")[0][1].splitlines():
            if line.startswith("salver serve"):
                printed.append((server := stack.enter_context(serve(line))).log)
            elif line.startswith("curl"):
                printed.append(curl(line, server))
            else:
                printed.append(shell(line.replace("localhost:8500", server.grpc_address) if "8500" in line else line))
    return printed
