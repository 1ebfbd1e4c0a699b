"""A tiny model's p99, alone and then while a new version of ResNet-50 loads and races in the same server."""

import json
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

from benchmarks import store
from benchmarks.calls import Call, rest
from benchmarks.load import Load, Measurement
from benchmarks.rows import ROWS
from benchmarks.servers import Contender, Server
from salver.bench.load import percentile

_ALONE_SECONDS = 5
# A race starts a moment after its version is available, and its winner is loaded a moment after it ends.
_AFTERMATH_SECONDS = 3
_POLL_SECONDS = 0.5
_LIMIT_SECONDS = 300


def measure(contenders: Sequence[Contender]) -> Iterator[dict[str, Any]]:
    for contender in contenders:
        with tempfile.TemporaryDirectory() as folder:
            yield {"server": contender.name} | _measure(contender, Path(folder))


def _measure(contender: Contender, folder: Path) -> dict[str, Any]:
    shutil.copytree(store.fetch("resnet"), folder / "resnet")
    shutil.copytree(store.fetch("resnet-next") / "1", folder / "next")
    config = folder / "models.config"
    config.write_text(_config({"double": store.fetch("double"), "resnet": folder / "resnet"}))

    with contender.serve([f"--model_config_file={config}"], verdicts=folder / "verdicts") as server:
        server.wait_until_idle(window=_AFTERMATH_SECONDS)
        load = Load(server, Call.of(ROWS["double"].query(0), "double", "grpc"), clients=1)
        load.warm_up()
        usual = set(server.tree())
        with _running(load) as alone:
            for _ in range(round(_ALONE_SECONDS / _POLL_SECONDS)):
                _poll(server, usual)  # as below, so that both phases bear the cost of being watched
        with _running(load) as during:
            (folder / "next").rename(folder / "resnet" / "2")
            raced = _wait_for_new_version(server, usual)

    return {
        "alone_p99_ms": _pooled(alone, 99),
        "during_p99_ms": _pooled(during, 99),
        "ratio": _pooled(during, 99) / _pooled(alone, 99),
        "worst_p99_ms": max(_pooled([each], 99) for each in during),
        "longest_ms": _pooled(during, 100),
        "seconds": sum(each.seconds for each in during),
        "raced": raced,
        "failures": sum(each.failures for each in alone + during),
    }


@contextmanager
def _running(load: Load) -> Iterator[list[Measurement]]:
    """Keep the load going, a second at a time. The list is complete once the block ends."""
    measurements: list[Measurement] = []
    stop = threading.Event()

    def repeat() -> None:
        while not stop.is_set():
            measurements.append(load.run(1))

    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            yield measurements
        finally:
            stop.set()
        repeating.result()


def _wait_for_new_version(server: Server, usual: set[Any]) -> bool:
    """Return once the server has settled on it, with whether a race was seen."""
    start = last_busy = time.monotonic()
    raced = False
    while time.monotonic() - last_busy < _AFTERMATH_SECONDS:
        available, racing = _poll(server, usual)
        raced |= racing
        if racing or not available:
            last_busy = time.monotonic()
        if last_busy - start > _LIMIT_SECONDS:
            raise server.failure(f"had not settled on the new version after {_LIMIT_SECONDS} s")
    return raced


def _poll(server: Server, usual: set[Any]) -> tuple[bool, bool]:
    """After a pause: whether version 2 is available, and whether a new child process, the race, is running."""
    time.sleep(_POLL_SECONDS)
    status, reply = rest(server, "GET", "/v1/models/resnet/versions/2")
    available = status == HTTPStatus.OK and json.loads(reply)["model_version_status"][0]["state"] == "AVAILABLE"
    return available, bool(set(server.tree()) - usual)


def _config(models: dict[str, Path]) -> str:
    entries = (
        f'config {{ name: "{name}" base_path: {json.dumps(str(path))} model_platform: "tensorflow" }}'
        for name, path in models.items()
    )
    return f"model_config_list {{ {' '.join(entries)} }}"


def _pooled(measurements: Sequence[Measurement], percent: int) -> float:
    return percentile([latency for each in measurements for latency in each.latencies_ms], percent)
