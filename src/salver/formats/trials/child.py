"""A trial's process: load the model, and run it, since TensorFlow prepares a graph only on its first run."""

import json
import os
import resource
import signal
from contextlib import suppress
from typing import NoReturn

from salver.errors import DataLoss, SalverError
from salver.formats.loaded import LoadedModel
from salver.formats.samples import recorded_inputs
from salver.formats.trials.probing import LONGEST_RUN, find_defect
from salver.formats.trials.trial import DAMAGED, DEFECTIVE
from salver.system.children import take_job

_GIVE_UP_AFTER = 30  # seconds, for all the runs


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        model = LoadedModel(*take_job())
    except DataLoss as error:
        _report(DAMAGED, str(error))
    signal.alarm(_GIVE_UP_AFTER)
    runnable = {name for name, traits in model.traits.items() if traits.self_contained}
    if defect := find_defect(model, runnable - _run_warmup_records(model, runnable)):
        _report(DEFECTIVE, defect)
    os._exit(0)  # TensorFlow's own teardown is slow


def _report(status: int, finding: object) -> NoReturn:
    os.write(1, f"\n{json.dumps(finding)}".encode())
    os._exit(status)


def _run_warmup_records(model: LoadedModel, runnable: set[str]) -> set[str]:
    """One of each shape. Returns the signatures that answered. The real warm-up reports a record that fails."""
    seen = set()
    with suppress(SalverError):
        for name, inputs in recorded_inputs(model.folder):
            kind = (name, frozenset((alias, array.shape) for alias, array in inputs.items()))
            if name in runnable and kind not in seen:
                model.plan(name, inputs).run(inputs, timeout=LONGEST_RUN)
                seen.add(kind)
    return {name for name, _ in seen}


if __name__ == "__main__":
    main()
