from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import PurePosixPath

import pytest

from tests.support.conformance import CASE_COUNTS, case_names, cases, check_grpc, check_rest
from tests.support.paths import CONFORMANCE, ROOT
from tests.support.server import Server

REST, GRPC = cases("rest"), cases("grpc")


@pytest.mark.parametrize("name", case_names("rest"))
def test_rest(server, name):
    check_rest(server.http, REST[name])


@pytest.mark.parametrize("name", case_names("grpc"))
def test_grpc(server, name):
    check_grpc(server.channel, GRPC[name])


def test_the_manual_counts_the_cases():
    shipped = sum(path.read_bytes().count(b"\n") for path in CONFORMANCE.glob("*.jsonl"))
    page = " ".join((ROOT / "docs/differences.md").read_text("utf-8").split())
    assert f"the {shipped} REST and gRPC cases" in page
    assert f"Another {sum(CASE_COUNTS.values()) - shipped} use" in page


def test_with_every_speed_up_on_and_many_callers_at_once(all_models, tmp_path):
    (models := tmp_path / "models").mkdir()
    for name in {PurePosixPath(case["model"]).name for case in (*REST.values(), *GRPC.values())}:
        (models / name).symlink_to(all_models / name)
    # In the shared cache, it would wait while the shared server races these one by one, at the lowest priority.
    own_cache = {"SALVER_CACHE_DIR": str(tmp_path / "cache")}
    with Server(models, "--engine=openvino", env=own_cache) as fast, ThreadPoolExecutor(16) as callers:
        checks = [partial(check_rest, fast.http, case) for case in REST.values()]
        checks += [partial(check_grpc, fast.channel, case) for case in GRPC.values()]
        list(callers.map(lambda check: check(), [check for check in checks for _ in range(6)]))
        assert any("salver_run_microseconds_count" in series and "openvino" in series for series in fast.metrics())
