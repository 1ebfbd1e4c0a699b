"""Nothing here is timed: the rates are far below any machine's, and only counts are checked."""

import asyncio
import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from salver.bench import load
from salver.bench.report import Report
from salver.bench.run import Results
from salver.bench.sweep import Step, best, next_rate
from salver.cli.main import main
from salver.client.calls import Send
from salver.errors import Unavailable
from tests.support.server import Server, free_port
from tests.support.tiny_models import write_scaler

REQUEST = Send("/", b"", None)
BRIEF = ["--rates=100,200", "--seconds=0.2"]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """The model `same` is alike on the two, and `other` is not."""
    folders = [tmp_path_factory.mktemp(name) for name in ("new", "old")]
    for folder, factor in zip(folders, (2, 4), strict=True):
        write_scaler(folder / "same/1", 2)
        write_scaler(folder / "other/1", factor)
    with Server(folders[0], env={"SALVER_AUTH_TOKEN": "secret"}) as new, Server(folders[1]) as old:
        yield new, old


@pytest.fixture
def token(tmp_path):
    (tmp_path / "token").write_text("secret\n")
    return f"--auth_token_file={tmp_path}/token"


def test_it_sends_just_what_it_reports_and_compares_two_servers_across_protocols(servers, token, tmp_path, capsys):
    new, old = servers
    (tmp_path / "rows.csv").write_text("x\n1\n2\n3\n")
    flags = [f"--against={old.url}", f"--sample={tmp_path}/rows.csv", f"--plot={tmp_path}/a.svg", "--json", token]
    assert main(["bench", new.grpc_address, "same", *BRIEF, *flags]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["answers_agree"], report["output_changes"], report["different_requests"]) == (True, {"y": 0}, 3)
    for server in report["servers"]:
        assert [(step["offered"], step["successes"], step["failures"]) for step in server["steps"]] == [
            (100, 20, 0),
            (200, 40, 0),
        ]
    assert old.metrics()[':tensorflow:serving:request_count{model_name="same",status="OK"}'] >= 3 + 20 + 40
    assert f"{old.url}, p99" in "".join(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())


def test_different_answers_fail_it(servers, token, capsys):
    new, old = servers
    assert main(["bench", new.url, "other", f"--against={old.grpc_address}", *BRIEF, token]) == 1
    assert "Their answers differ, on 8 requests:\n  Output 'y' differs by 50%." in capsys.readouterr().out


def test_a_sweep_ends_by_itself(servers, capsys):
    assert main(["bench", servers[1].grpc_address, "other", "--seconds=0.05", "--p99=10000"]) == 0
    assert re.search(r"offered/s +answered/s +p50 ms +p99 ms +failed\n( +[\d.,]+){5}", capsys.readouterr().out)


def test_what_stops_it_is_one_line(servers, capsys):
    new, old = servers
    for arguments, phrase in [
        ([new.url, "same"], "token"),
        ([old.url, "smae"], "smae"),
        ([f"127.0.0.1:{free_port()}", "same", "--timeout=0.3"], "Cannot reach"),
        ([old.url, "same", "--plot=a.gif"], "--plot takes"),
        ([old.url, "same", "--sample=nowhere.csv"], "nowhere.csv"),
    ]:
        assert main(["bench", *arguments]) == 2
        assert phrase in (error := capsys.readouterr().err) and error.count("\n") == 1


def test_requests_go_out_though_no_reply_has_come_and_only_successes_count():
    async def run():
        sent, all_sent = [], asyncio.Event()

        async def send(request):
            sent.append(request)
            if (number := len(sent)) == 50:
                all_sent.set()
            await all_sent.wait()
            if number % 5 == 0:
                raise Unavailable("busy")

        return await load.at_a_set_rate(send, [REQUEST], 5000, 50)

    step = Step.of(5000, asyncio.run(run()))
    assert (step.successes, step.failures, step.first_failure, step.kept_up) == (40, 10, "busy", False)


def test_it_says_when_it_is_itself_the_bottleneck(monkeypatch):
    now = [0.0]

    async def slow_to_send(request):
        now[0] += 0.01

    monkeypatch.setattr(load, "perf_counter", lambda: now[0])
    outcome = asyncio.run(load.at_a_set_rate(slow_to_send, [REQUEST], 10_000, 100))
    assert outcome.bottleneck and max(outcome.latencies) > 0.9  # timed from when it was due
    report = Report(Results({"a": [Step.of(10_000, outcome)]}, 1, {}), None, None, 0)
    assert "itself the bottleneck" in "\n".join(report.lines()) and report.document()["servers"][0]["limited_by_bench"]


@given(st.floats(0.1, 1e5), st.integers(1, 500))
def test_arrivals_have_the_rate_that_was_set(rate, count):
    times = load.arrivals(rate, count)
    assert times == sorted(times) and times[-1] == pytest.approx(count / rate)


def step_of_a_queue(rate, capacity):
    p99 = 1 / max(1e-9, 1 - rate / capacity)
    return Step(rate, min(rate, capacity), 1, p99, 100, 0, "", rate < capacity, False)


@given(st.floats(1, 1e4), st.floats(0.4, 2), st.sampled_from([None, 3, 10]))
def test_a_sweep_finds_the_highest_rate_though_its_first_estimate_is_off(capacity, error, goal):
    steps = []
    while rate := next_rate(steps, capacity * error, goal):
        steps.append(step_of_a_queue(rate, capacity))
    truth = capacity * (1 - 1 / goal if goal else 1)
    assert 0.85 * truth <= best(steps, goal).offered <= truth * (1 + 1e-9) and len(steps) <= 15


def test_replicas_are_counted_from_the_highest_rate_that_meets_the_goal():
    steps = [step_of_a_queue(rate, 100) for rate in (10, 50, 80, 90)]
    steps[3] = replace(steps[3], p99_ms=1)  # by luck, above one that missed
    text = "\n".join(Report(Results({"a": steps}, 1, {}), 3, 420, 0).lines())
    assert "It kept up with 50.0 requests a second" in text and "Replicas for 420 requests a second: 9," in text
