"""Starting the race's process, and waiting for it."""

import time
from collections.abc import Callable
from pathlib import Path

from salver.autotune.store import Entry, model_files
from salver.autotune.verdict import Verdict
from salver.engines.settings import EngineSettings
from salver.engines.tensorflow.onednn import VARIABLE
from salver.errors import Aborted, Cancelled, ResourceExhausted, clip
from salver.system.children import run_child
from salver.system.memory import free_memory

_MAX_SECONDS = 3600  # in the background of a busy server, it gets little CPU
_BASE_BYTES, _COPIES_OF_THE_MODEL = 600 << 20, 10


def run_race(
    folder: Path, settings: EngineSettings, entry: Entry, onednn: str, background: bool,
    abandoned: Callable[[], bool] = lambda: False,
) -> dict[str, Verdict]:  # fmt: skip
    needed = _BASE_BYTES + _COPIES_OF_THE_MODEL * sum(path.stat().st_size for path in model_files(folder))
    if needed > (free := free_memory()):
        raise ResourceExhausted(f"racing it may take {needed >> 20} MiB of memory, and {free >> 20} MiB are free")
    if abandoned():
        raise Cancelled("The model was unloaded.")
    end = time.monotonic() + _MAX_SECONDS
    status, output = run_child(
        "salver.autotune.race", (folder, settings, entry), {VARIABLE: onednn}, background,
        give_up=lambda: abandoned() or time.monotonic() > end,
    )  # fmt: skip
    if status == 0 and (verdicts := entry.read()) is not None:
        return verdicts
    entry.clear()  # half a converted model must not keep a disk full
    last_line = output.rpartition("\n")[2]
    raise Aborted(f"the race's process ended with status {status}. {clip(last_line, 300)}".strip())
