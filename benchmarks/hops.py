"""What each layer between a caller and a model costs, and what a killed Ray replica costs: `python -m benchmarks.hops`.

It prints the tables in docs/performance.md. The model is the digit classifier, small enough for the hops to show.
"""

import http.client
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

import salver
from benchmarks import BenchmarkError, servers
from benchmarks.calls import Call, rest
from benchmarks.load import Load, require_generator
from benchmarks.ray_cluster import RayCluster, two_nodes
from benchmarks.servers import Server
from salver.bench.load import percentile
from salver.wire.proto.messages import PredictRequest
from salver.wire.proto.tensors import to_proto

_MODEL = Path(__file__).parents[1] / "examples/digits/model"
_IMAGE = np.full((1, 784), 0.5, np.float32)
_REQUEST = PredictRequest(model_spec={"name": "digits"}, inputs={"image": to_proto(_IMAGE)})
_GRPC = Call("grpc", "/tensorflow.serving.PredictionService/Predict", _REQUEST.SerializeToString())
_REST = Call("rest", "/v1/models/digits:predict", f'{{"instances": {_IMAGE.tolist()}}}'.encode())
_CLIENTS, _KILL_CLIENTS, _REPLICAS = 16, 8, 2
_SECONDS = 2
_PATIENCE = 120


def main() -> None:
    require_generator()
    print(f"| Path | gRPC, ms | REST, ms | gRPC, {_CLIENTS} clients | REST, {_CLIENTS} clients |\n{'|---' * 5}|")
    print(f"| `salver.load`, no server | {_in_process_ms():.2f} | | | |", flush=True)
    for label, flags in (("`salver serve`", []), ("`salver serve --workers=2`", ["--workers=2"])):
        contender = servers.salver([sys.executable, "-m", "salver"], ["--engine=tensorflow", *flags])
        with contender.serve(contender.model_flags("digits", _MODEL)) as server:
            server.wait_until_idle()
            print(_row(label, server), flush=True)
    with two_nodes() as cluster, _on_ray(cluster) as server:
        print(_row(f"Ray Serve, a proxy and {_REPLICAS} replicas", server), flush=True)
        print(f"\n{_kill_table(cluster, server)}")


def _in_process_ms() -> float:
    times = []
    with salver.load(_MODEL) as model:
        for _ in range(2000):
            started = time.perf_counter()
            model.predict(_IMAGE)
            times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


def _row(label: str, server: Server) -> str:
    """The median latency of a lone client, and the successes a second of many."""
    cells = []
    for clients in (1, _CLIENTS):
        for call in (_GRPC, _REST):
            load = Load(server, call, clients)
            load.warm_up()
            measured = load.run(_SECONDS)
            cells.append(f"{percentile(measured.latencies_ms, 50):.2f}" if clients == 1 else f"{measured.rate:,.0f}/s")
    return f"| {label} | {' | '.join(cells)} |"


@contextmanager
def _on_ray(cluster: RayCluster) -> Iterator[Server]:
    ports = servers._two_free_ports()
    args = {"path": str(_MODEL), "model_name": "digits", "engine": "tensorflow"}
    cluster.deploy(args, *ports, autoscaling_config=None, num_replicas=_REPLICAS)
    with (cluster.folder / "log").open("rb") as log:
        server = Server("Ray Serve", cluster.process, *ports, log)
        _wait_for(lambda: cluster.replicas_started() == _REPLICAS and _succeeds(server), "Ray's replicas to start")
        yield server


def _kill_table(cluster: RayCluster, server: Server) -> str:
    replies: list[tuple[float, bool]] = []  # when each ended, and whether it succeeded
    done = threading.Event()

    def repeat() -> None:
        while not done.is_set():
            succeeded = _succeeds(server)
            replies.append((time.monotonic(), succeeded))

    with ThreadPoolExecutor(_KILL_CLIENTS) as pool:
        try:
            for _ in range(_KILL_CLIENTS):
                pool.submit(repeat)
            time.sleep(_SECONDS)
            killed = time.monotonic()
            cluster.replicas()[0].kill()
            _wait_for(lambda: cluster.replicas_started() > _REPLICAS, "the killed replica to be replaced")
            recovery = time.monotonic() - killed
        finally:
            done.set()
    after = [(at, succeeded) for at, succeeded in replies if at >= killed]
    pause = np.diff(sorted([killed, *(at for at, succeeded in after if succeeded)])).max()
    return (
        f"| One of {_REPLICAS} replicas killed, under {_KILL_CLIENTS} REST clients | |\n|---|---|\n"
        f"| Requests that failed | {sum(not succeeded for _, succeeded in after)} of {len(after):,} |\n"
        f"| Longest time with no answer | {pause:.2f} s |\n"
        f"| Time until its replacement was ready | {recovery:.0f} s |"
    )


def _succeeds(server: Server) -> bool:
    with suppress(OSError, http.client.HTTPException):
        return rest(server, "POST", _REST.path, _REST.body)[0] == http.client.OK
    return False


def _wait_for(check: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not check():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"gave up waiting for {what}")
        time.sleep(0.1)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"benchmarks.hops: {error}")
