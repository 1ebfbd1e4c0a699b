"""Keeping all of one model's threads busy, so that its other requests have to queue."""

from contextlib import contextmanager

from tests.server.support import PREDICT, Gate
from tests.support.server import PATIENCE

FLAGS = ("--engine=tensorflow", "--tensorflow_intra_op_parallelism=1", "--tensorflow_inter_op_parallelism=8")
_SLOTS = 4  # an open-ended graph gets four threads for each CPU


class OpenEndedGate(Gate):
    """The regular expression keeps it off the event loop, however quick its runs have been."""

    NODES = (
        Gate.NODES.replace('input: "^end"', 'input: "^end" input: "^match"')
        + 'node { name: "match" op: "RegexFullMatch" input: "first" input: "first" }'
    )


def start(server, request, timeout=PATIENCE, metadata=None):
    return server.channel.unary_unary(PREDICT).future(request.SerializeToString(), timeout=timeout, metadata=metadata)


@contextmanager
def held(server, folder, metadata=None):
    """Gives the calls that hold the threads. The first of them carries `metadata`."""
    gates = [OpenEndedGate(folder / f"gate{number}") for number in range(_SLOTS)]
    calls = [start(server, gate.request, metadata=metadata if gate is gates[0] else None) for gate in gates]
    for gate in gates:
        gate.wait_until_begun()
    try:
        yield calls
    finally:
        for gate in gates:
            gate.let_end()
    assert all(each.cancelled() or each.result() for each in calls)
