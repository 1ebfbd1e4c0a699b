"""A trial's process: load the model, and run it once, since TensorFlow prepares a graph only on its first run."""

import os
import resource
import signal
from contextlib import suppress

from salver.engines.children import take_job
from salver.engines.loaded import open_model
from salver.engines.race.entrants import samples_for
from salver.errors import SalverError

_LONGEST_RUN = 1.0  # seconds, of a graph with loops
_GIVE_UP_AFTER = 30  # seconds, for all the runs


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    model = open_model(*take_job())
    signal.alarm(_GIVE_UP_AFTER)
    for name in model.signatures:
        if model.facts[name].pure:  # any other could act on the world
            with suppress(SalverError):
                for inputs in samples_for(model, name)[:1]:
                    model.plan(name, inputs).run(inputs, timeout=_LONGEST_RUN)


if __name__ == "__main__":
    main()
    os._exit(0)  # TensorFlow's own teardown is slow
