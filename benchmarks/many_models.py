"""More models than fit: `python -m benchmarks.many_models`. It prints a table of docs/performance.md."""

import random
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import psutil

import salver
from benchmarks import servers
from benchmarks.calls import rest
from salver.bench.load import percentile

_MODELS, _BUDGET, _CLIENTS, _REQUESTS = 2000, 200_000_000, 8, 6000


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        layers = [keras.Input((16,), name="x"), keras.layers.Dense(64, "relu"), keras.layers.Dense(1)]
        first = salver.export(keras.Sequential(layers), Path(folder, "m0")).parent
        for number in range(1, _MODELS):
            shutil.copytree(first, Path(folder, f"m{number}"))
        started = time.monotonic()
        with servers.salver([sys.executable, "-m", "salver"], [f"--max_model_bytes={_BUDGET}"]).serve(
            [folder]
        ) as server:
            figures = {"Start to open ports": f"{time.monotonic() - started:.1f} s", **_under_traffic(server)}
    print("| What | Figure |\n|---|---|", *(f"| {name} | {figure} |" for name, figure in figures.items()), sep="\n")


def _under_traffic(server: servers.Server) -> dict[str, str]:
    body, process = f'{{"inputs": {np.ones((1, 16)).tolist()}}}'.encode(), psutil.Process(server.process.pid)

    def call(number: int) -> tuple[int, float]:
        started = time.monotonic()
        return rest(server, "POST", f"/v1/models/m{number}:predict", body)[0], time.monotonic() - started

    call(0)
    server.wait_until_settled()
    base = peak = server.own_mb()
    numbers = random.Random(0).choices(range(_MODELS), [(1 + n) ** -1.2 for n in range(_MODELS)], k=_REQUESTS)
    with ThreadPoolExecutor(_CLIENTS) as pool:
        calls = [pool.submit(call, number) for number in numbers]
        while not calls[-1].done():
            peak = max(peak, server.own_mb())
            time.sleep(1)
    statuses, seconds = zip(*(each.result() for each in calls), strict=True)
    time.sleep(10)
    before = server.cpu_seconds()
    time.sleep(20)
    series = rest(server, "GET", "/monitoring/prometheus/metrics")[1].count(b"\n")
    return {
        "Requests that failed": f"{_REQUESTS - statuses.count(200)} of {_REQUESTS:,}, to {len(set(numbers))} models",
        "p50 and p99": " and ".join(f"{1000 * percentile(seconds, percent):.0f} ms" for percent in (50, 99)),
        "Most memory beyond that with one model": f"{peak - base:.0f} MB",
        "CPU once idle": f"{(server.cpu_seconds() - before) / 20:.1%} of a core",
        "Threads, and lines of metrics": f"{process.num_threads()} and {series:,}",
    }


if __name__ == "__main__":
    main()
