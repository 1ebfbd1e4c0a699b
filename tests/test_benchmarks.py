"""The benchmark's own logic. Nothing here is timed, and no model is built."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from types import SimpleNamespace
from xml.etree import ElementTree

import grpc
import numpy as np
import pytest

from benchmarks import BenchmarkError, answers, chart, load, report
from benchmarks.__main__ import parse
from benchmarks.calls import Call
from benchmarks.results import Figures, Result, Run
from benchmarks.rows import CELLS, ROW_SETS, ROWS
from benchmarks.servers import HOST, PEER, SALVER
from salver.bench.load import percentile

needs_h2load = pytest.mark.skipif(not shutil.which("h2load"), reason="h2load is not installed")


def stand_in(port):
    return SimpleNamespace(grpc_port=port, rest_port=port, failure=BenchmarkError)


@pytest.fixture
def refuses():
    """Which requests the servers below refuse, by their number from 0."""
    return set()


@pytest.fixture
def grpc_server(refuses):
    numbers = count()

    def answer(request, context):
        if next(numbers) in refuses:
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "busy")
        return b"an answer"

    handler = grpc.method_handlers_generic_handler("Test", {"Call": grpc.unary_unary_rpc_method_handler(answer)})
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    port = server.add_insecure_port(f"{HOST}:0")
    server.start()
    yield stand_in(port)
    server.stop(None).wait()


@pytest.fixture
def rest_server(refuses):
    numbers = count()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(503 if next(numbers) in refuses else 200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield stand_in(server.server_port)
        server.shutdown()


@needs_h2load
@pytest.mark.parametrize("protocol", ["grpc", "rest"])
@pytest.mark.parametrize("refuses", [set(), {2, 3, 5}])
def test_only_successful_replies_count(request, protocol, refuses):
    server = request.getfixturevalue(f"{protocol}_server")
    # With no warm-up to show the pace, each client sends two requests.
    measured = load.Load(server, Call(protocol, "/Test/Call", b"a question"), clients=4).run(1)
    assert (measured.successes, measured.failures) == (8 - len(refuses), len(refuses))


@needs_h2load
@pytest.mark.parametrize("refuses", [range(1, 100)])
def test_a_server_that_only_refuses_stops_the_run(grpc_server, refuses):
    with pytest.raises(BenchmarkError, match="failed all 8 requests"):
        load.Load(grpc_server, Call("grpc", "/Test/Call", b"a question"), clients=4).run(1)


def test_the_rate_is_successes_over_the_time_to_the_last_reply():
    totals = "requests: 4 total, 3 started, 3 done\ntraffic: 90B (90) total, 70B (70) headers, 20B (20) data\n"
    log = "1000000\t200\t1500000\n1100000\t200\t1000\n1200000\t200\t1800000\n"
    measured = load.parse(totals, log, grpc_reply_size=10)
    assert (measured.successes, measured.failures, measured.seconds, measured.rate) == (2, 2, 2.0, 1.0)
    assert measured.latencies_ms == [1500, 1, 1800]


def test_a_percentile_is_a_value_that_was_seen():
    assert [percentile(range(200, 0, -1), percent) for percent in (50, 99, 100)] == [100, 198, 200]
    assert percentile([3, 9], 99) == 9


@pytest.mark.parametrize(
    "other",
    [
        {"y": np.array([1.0, 2.01])},
        {"y": np.array([1.0, np.nan])},
        {"y": np.array([[1.0, 2.0]])},
        {"y": np.array([1.0, 2.0]), "z": np.array([0.0])},
    ],
)
def test_a_different_answer_is_not_the_same(other):
    assert answers.distance({"y": np.array([1.0, 2.0])}, other) > answers.SAME


def test_labels_must_match_exactly():
    assert answers.distance({"y": np.array(["low"])}, {"y": np.array(["low"])}) == 0
    assert answers.distance({"y": np.array(["low"])}, {"y": np.array(["high"])}) > answers.SAME


def answering(value):
    return lambda protocol, seed: {"y": np.array([value(protocol, seed)])}


def test_answers_may_differ_by_rounding_but_no_more():
    peer = answering(lambda protocol, seed: 1.0 + seed)
    answers.compare("mlp", {SALVER: answering(lambda protocol, seed: 1.00001 + seed), PEER: peer})
    wrong_once = answering(lambda protocol, seed: 1.0 + seed + 0.1 * ((protocol, seed) == ("rest", 1)))
    with pytest.raises(BenchmarkError, match="Salver over rest and TF Serving over grpc differ"):
        answers.compare("mlp", {SALVER: wrong_once, PEER: peer})


def test_a_model_that_ignores_its_input_is_refused():
    with pytest.raises(BenchmarkError, match="proves nothing"):
        answers.compare("mlp", {SALVER: answering(lambda protocol, seed: 0.001)})


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_a_request_depends_on_its_seed_alone(row):
    assert row.query(0).to_rest() == row.query(0).to_rest() != row.query(1).to_rest()


def result(row, cell, ours, theirs=None, failures=0, p99_ms=2.0):
    servers = {SALVER: Figures(ours, 1.0, p99_ms, 100, failures, 300.0, 0.0)}
    if theirs:
        servers[PEER] = Figures(theirs, 1.0, 2.0, 100, 0, 200.0, 0.0)
    return Result(row, cell, 1, 1, servers)


def run_of(*results):
    run = Run("a machine")
    for each in results:
        run.add("table", each)
    return run


def test_a_ratio_is_taken_within_each_round():
    assert result("mlp", "grpc-1", [10.0, 20.0, 60.0], [5.0, 40.0, 30.0]).ratio == 2


def test_each_mean_covers_its_own_rows():
    ratios = {"tiny": 0.5, "large": 8.0, "extra": 100.0, "trained": 3.0}
    run = run_of(*(result(row.name, cell, [ratios[row.group]], [1.0]) for row in ROWS.values() for cell in CELLS))
    text = report.markdown(run)
    assert "six main models (24 of 24 cells): 2.00, lowest 0.50" in text
    assert "three large models (12 of 12 cells): 8.00, lowest 8.00" in text
    assert "three tiny models (12 of 12 cells): 0.50, lowest 0.50" in text


def test_the_report_names_losses_and_failures():
    text = report.markdown(run_of(result("resnet", "rest-loaded", [9.0], [10.0], failures=7, p99_ms=3.0)))
    assert "Cells under 1.0: ResNet-50 (REST, loaded) 0.90" in text
    assert "p99 is the higher: ResNet-50 (REST, loaded)" in text
    assert "Salver failed 7 requests" in text


def test_without_a_peer_the_report_says_so():
    text = report.markdown(run_of(result("mlp", "grpc-1", [1234.0])))
    assert report.ALONE in text
    assert "1,234" in text
    assert "mean" not in text


def test_a_cell_measured_again_replaces_only_itself(tmp_path):
    first, second = result("mlp", "grpc-1", [1.0], [1.0]), result("cnn", "grpc-1", [2.0], [1.0])
    run_of(first, second).save(tmp_path / "results.json")
    assert [each["ratio"] for each in json.loads((tmp_path / "results.json").read_text())["tables"]["table"]] == [1, 2]
    run, again = Run.read(tmp_path / "results.json"), result("mlp", "grpc-1", [3.0], [1.0])
    run.add("table", again)
    assert run.tables["table"] == [again, second]
    with pytest.raises(BenchmarkError, match="with a peer"):
        run.add("table", result("resnet", "grpc-1", [1.0]))


def test_the_chart_shows_each_ratio(tmp_path):
    chart.draw([result("mlp", "grpc-1", [1.23], [1.0]), result("resnet", "rest-1", [0.87], [1.0])], tmp_path / "a.svg")
    texts = {text.strip() for text in ElementTree.parse(tmp_path / "a.svg").getroot().itertext()}
    assert {"1.23", "0.87", "ResNet-50"} <= texts


def test_options_narrow_the_run():
    assert (parse([]).parts, len(parse([]).rows)) == (["table", "startup", "interference", "scaling"], 12)
    options = parse(["--rows", "mlp", "tiny", "--batching"])
    assert options.parts == ["table"]
    assert sorted(row.name for row in options.rows) == sorted(ROW_SETS["tiny"])
    assert [cell.name for cell in options.cells] == ["grpc-loaded", "rest-loaded"]


@pytest.mark.parametrize("arguments", ["--batching --cells grpc-1", "--rounds 0", "--seconds nan", "tabel", "report"])
def test_options_that_would_measure_nothing_are_refused(arguments):
    with pytest.raises(SystemExit, match="2"):
        parse(arguments.split())
