"""The rules that keep workers alike, with no processes."""

import asyncio

import pytest

from salver.errors import DataLoss, NotFound
from salver.servables.catalog import State, Status
from salver.server.workers.channel import Gone
from salver.server.workers.group import Group
from salver.serving.peers import common_statuses

FAILED = Status(State.END, DataLoss("cut short"))


class FakeWorker:
    def __init__(self, refuses=None, series=None):
        self.values, self.refuses, self.series, self.killed = [], refuses, series, False

    async def call(self, operation, value=None):
        if self.killed:
            raise Gone("dead")
        if operation == "metrics":
            return self.series
        if value == self.refuses:
            raise DataLoss("refused")
        return self.values.append(value)

    def kill(self):
        self.killed = True


def group_of(*workers):
    group = Group()
    for worker in workers:
        group.admit(worker)
    return group


def test_a_replacement_gets_the_last_change_on_each_topic():
    async def scenario():
        group, late = group_of(FakeWorker()), FakeWorker()
        for topic, value in [("config", "a"), ("labels", "b"), ("config", "c")]:
            await group.change(topic, "set", value)
        await group.follow(late)
        assert late.values == ["b", "c"]

    asyncio.run(scenario())


def test_a_change_that_one_worker_refuses_is_undone_in_the_others():
    async def scenario():
        willing, unwilling, late = FakeWorker(), FakeWorker(refuses="bad"), FakeWorker()
        group = group_of(willing, unwilling)
        await group.change("config", "set", "good")
        with pytest.raises(DataLoss):
            await group.change("config", "set", "bad")
        await group.follow(late)
        assert [worker.values[-1] for worker in (willing, unwilling, late)] == ["good"] * 3

    asyncio.run(scenario())


def test_a_worker_that_is_still_loading_follows_changes_and_cannot_veto_one():
    async def scenario():
        group, loading = group_of(FakeWorker()), FakeWorker(refuses="second")
        await group.follow(loading)
        await group.change("config", "set", "first")
        assert len(await group.ask("set", "question")) == 1
        await group.change("config", "set", "second")
        assert loading.values == ["first"] and loading.killed

    asyncio.run(scenario())


def test_counts_outlive_a_worker_and_gauges_do_not():
    async def scenario():
        first = FakeWorker(series={("time", "histogram"): {(): [1, 2]}, ("up", "gauge"): {("a",): [1], ("b",): [1]}})
        second = FakeWorker(series={("time", "histogram"): {(): [10, 20]}, ("up", "gauge"): {("a",): [1]}})
        group = group_of(first, second)
        assert await group.metrics() == {
            ("time", "histogram"): {(): [11, 22]},
            ("up", "gauge"): {("a",): [1], ("b",): [1]},
        }
        first.kill()
        assert (await group.metrics())["time", "histogram"] == {(): [11, 22]}
        group.leave(first)
        assert await group.metrics() == {("time", "histogram"): {(): [11, 22]}, ("up", "gauge"): {("a",): [1]}}

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("first", "second", "common"),
    [
        ("AVAILABLE", "AVAILABLE", "AVAILABLE"),
        ("AVAILABLE", "LOADING", "LOADING"),
        ("AVAILABLE", None, "LOADING"),
        ("AVAILABLE", "END", "UNLOADING"),
        ("END", None, "END"),
    ],
)
def test_a_version_is_available_only_when_it_is_so_everywhere(first, second, common):
    answers = [{7: Status(State[name])} if name else NotFound("no versions") for name in (first, second)]
    assert common_statuses(answers) == {7: Status(State[common])}


def test_one_workers_failure_is_reported():
    assert common_statuses([{7: Status(State.AVAILABLE)}, {7: FAILED}]) == {7: FAILED}
