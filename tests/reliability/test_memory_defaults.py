"""The size limits that a server chooses for itself, from the memory that it has."""

import re
import sys
from pathlib import Path

import pytest

from salver.server.config import memory_limits
from salver.system.memory import Memory
from salver.wire.proto.fields import field
from tests.reliability.test_payload_limits import call, echo, post, tensor
from tests.server.support import settings_for
from tests.support.paths import ASSORTED
from tests.support.server import SALVER_SERVE, Server

MIB, GIB = 1 << 20, 1 << 30


@pytest.mark.parametrize(
    ("memory", "flags", "mebibytes"),
    [
        (2 * GIB, [], (24, 128, 24, 192, 192, 192)),
        (8 * GIB, ["--workers=4"], (24, 128, 24, 192, 192, 192)),
        (GIB // 2, [], (4, 21, 4, 32, 32, 32)),
        (1000 * GIB, [], (2047, 2047, 100, 256, 1024, 1024)),
        (2 * GIB, [f"--max_request_bytes={GIB}", f"--max_waiting_bytes={MIB}"], (1024, 1024, 24, 192, 192, 1)),
    ],
)
def test_a_container_s_memory_is_shared_out_and_a_flag_stands(monkeypatch, memory, flags, mebibytes):
    monkeypatch.setattr(memory_limits, "system_memory", lambda: Memory(memory, 0))
    settings = settings_for(*flags)
    api, serving = settings.api, settings.serving
    sizes = [api.max_request_bytes, api.grpc_request_limit.bytes, api.max_inflated_bytes]
    sizes += [serving.engines.max_filled_bytes, settings.network.max_buffered_bytes, serving.max_waiting_bytes]
    assert tuple(size // MIB for size in sizes) == mebibytes


def limit_in(text):
    return int(re.search(r"over ([\d,]+) bytes, the limit \(--max_request_bytes\)", text)[1].replace(",", ""))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(("rlimit", "size"), [("DATA", 900 * MIB), ("AS", 1900 * MIB)])
def test_the_costliest_requests_that_are_let_in_fit_and_larger_ones_name_the_flag(rlimit, size):
    capped = (
        "import os, resource, sys; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2]);"
        f"resource.setrlimit(resource.RLIMIT_{rlimit}, ({size}, {size})); os.execv(sys.argv[1], sys.argv[1:])"
    )
    flags = ["--engine=tensorflow", "--enable_model_warmup=false"]
    with Server(ASSORTED, *flags, command=(sys.executable, "-c", capped, *SALVER_SERVE)) as server:
        status, text = post(server, "assorted:predict", bytes(60 * MIB))
        assert status == 413
        for item, last in (b"1,", b"1"), (b"-7,", b"NaN"):
            numbers = item * ((limit_in(text) - 100) // len(item)) + last
            body = b'{"signature_name": "echo_float32", "inputs": [%b]}' % numbers
            assert post(server, "assorted:predict", body)[0] == 200
        code, text = call(server, "Predict", bytes(60 * MIB))
        assert code == "RESOURCE_EXHAUSTED"
        count = limit_in(text) // 4 - 100
        assert call(server, *echo(tensor(count) + field(5, bytes(4 * count))))[0] == "OK"
        code, text = call(server, *echo(tensor(4 * count, dtype=9) + field(10, bytes(4 * count)), "echo_int64"))
        assert (code, "--max_filled_bytes" in text) == ("RESOURCE_EXHAUSTED", True)
        peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]
        assert int(peak) << 10 < 900 * MIB
