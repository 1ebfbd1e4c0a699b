from pathlib import Path
from typing import TYPE_CHECKING

from salver.errors import PermissionDenied
from salver.formats.format import Opened, OpenFormat

if TYPE_CHECKING:
    from salver.engines.settings import EngineSettings
    from salver.savedmodel.signatures import Signature

STEP_FILE = "model.py"


class PythonFormat(OpenFormat):
    name, runtime, library, package = "Python", "python", "Python", "salver"
    graphs = (STEP_FILE,)
    base_bytes = 100 << 20  # an interpreter, and what a step usually imports
    needs_trial = False  # it never runs in the server's process

    def signatures(self, folder: Path, settings: "EngineSettings") -> "dict[str, Signature]":
        from salver.formats.python.declaration import read_declaration
        from salver.savedmodel.signatures import DEFAULT_SIGNATURE

        return {DEFAULT_SIGNATURE: read_declaration(folder / STEP_FILE).signature()}

    def load(self, folder: Path, settings: "EngineSettings") -> Opened:
        from salver.formats.python.step import open_step

        if not settings.allow_python:
            raise PermissionDenied(
                f"{folder} holds {STEP_FILE}, which is a program. If you trust all who can write there, "
                "start the server with --allow_python."
            )
        return open_step(folder, settings)
