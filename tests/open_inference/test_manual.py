import os
import re
import sys
from pathlib import Path

from tests.server.support import run
from tests.server.test_manuals import examples
from tests.support.paths import ROOT
from tests.support.server import Server


def test_the_manuals_examples():
    ((start, calls),) = examples("open-inference.md")
    (program,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/open-inference.md").read_text("utf-8"), re.DOTALL)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with Server(*start.split()[2:], cwd=ROOT) as server:
        commands = [f"{call.replace('localhost:8501', server.url)} --noproxy '*'" for call in calls]
        metadata, classes = (run("env", f"PATH={path}", "sh", "-c", command).stdout for command in commands)
        exec(program.replace("localhost:8500", server.grpc_address), names := {})
    assert '"shape":[-1,784]' in metadata and '"datatype":"BYTES","shape":[1,3]' in classes
    assert names["logits"].shape == (1, 10)
