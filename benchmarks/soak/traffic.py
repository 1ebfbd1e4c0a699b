"""Callers that mix their requests, come and go, and check every reply."""

import random
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import numpy as np

from benchmarks.samples import Tensor
from benchmarks.servers import Server
from benchmarks.soak.connections import Grpc, Reply, Rest
from benchmarks.soak.models import Linear, Model

_CALLERS = (Rest, Rest, Grpc, Grpc)
_MEAN_PAUSE = 0.02  # seconds; the race runs only on CPU time that nothing else wants
_CALLS_ON_A_CONNECTION = (1, 10, 300)
_ROWS = (1, 1, 1, 1, 2, 3, 8, 33)


@dataclass
class Tally:
    right: Counter[str] = field(default_factory=Counter)  # by protocol and method
    failed: list[str] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)


@contextmanager
def traffic(server: Server, models: Sequence[Model]) -> Iterator[Tally]:
    tally, stop, lock = Tally(), threading.Event(), threading.Lock()

    def keep_calling(seed: int, protocol: type[Rest | Grpc]) -> None:
        chance = random.Random(seed)
        while not stop.is_set():
            with closing(protocol(server)) as connection:
                for _ in range(chance.choice(_CALLS_ON_A_CONNECTION)):
                    model = chance.choice(models)
                    method = chance.choice(_methods(model))
                    kind = f"{protocol.__name__} {method}"
                    try:
                        if mistake := _call(connection, model, method, chance):
                            tally.wrong.append(f"{kind} on {model.name}: {mistake}")
                        else:
                            with lock:
                                tally.right[kind] += 1
                    except Exception as error:
                        tally.failed.append(f"{kind} on {model.name}: {error!r}")
                    if stop.wait(chance.expovariate(1 / _MEAN_PAUSE)):
                        return

    callers = [threading.Thread(target=keep_calling, args=caller) for caller in enumerate(_CALLERS)]
    for caller in callers:
        caller.start()
    try:
        yield tally
    finally:
        stop.set()
        for caller in callers:
            caller.join()


def _methods(model: Model) -> list[str]:
    return ["available", *["predict"] * 4, *["classify", "regress"] * (2 if isinstance(model, Linear) else 0)]


def _call(connection: Rest | Grpc, model: Model, method: str, chance: random.Random) -> str | None:
    """What is wrong with the reply, if anything."""
    oldest = model.serving
    if method == "available":
        versions = connection.available(model.name)
        # In mid-swap, workers may have no one version in common.
        fine = oldest <= max(versions) <= model.newest if versions else oldest < model.newest
        return None if fine else f"versions {versions} are AVAILABLE, after version {oldest} was"
    rows = chance.choice(_ROWS) * (chance.choice((1, 30)) if isinstance(model, Linear) else 1)
    x = np.random.default_rng(chance.getrandbits(32)).standard_normal((rows, model.width), np.float32)
    reply = getattr(connection, method)(model.name, x)
    return mistake_in(reply, model, method, x, range(oldest, model.newest + 1))


def mistake_in(reply: Reply, model: Model, method: str, x: Tensor, possible: range) -> str | None:
    if reply.version is not None and reply.version not in possible:
        return f"it names version {reply.version}, and only {list(possible)} could be serving"
    versions = list(possible) if reply.version is None else [reply.version]
    for version in versions:
        expected = model.expected(version, x)[:, : 1 if method == "regress" else None]
        if reply.values.shape == expected.shape and np.allclose(reply.values, expected, rtol=1e-3, atol=1e-4):
            return None
    return f"it is not the answer of version {' or '.join(map(str, versions))} to its {len(x)} rows"
