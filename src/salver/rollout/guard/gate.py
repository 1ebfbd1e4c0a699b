"""The gate of `--guard_rollouts`. Each worker tries a new version, and the first verdict binds them all."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from itertools import chain, islice
from time import monotonic
from typing import NamedTuple

from salver.errors import AlreadyExists, FailedPrecondition, SalverError, clip
from salver.lifecycle.gate import Candidate
from salver.log import log
from salver.rollout.guard import holds
from salver.rollout.guard.comparison import compare, timestamp
from salver.rollout.guard.traffic import MAX_BYTES, MAX_REQUESTS, Recorded, Sample, from_exchange, from_log
from salver.rollout.settings import Limits
from salver.savedmodel.warmup import warmup_logs
from salver.servables.catalog import HeldBack, Selector, State
from salver.servables.servable import Exchange, Servable
from salver.serving.peers import common_statuses
from salver.serving.service import Service
from salver.system.background import on_own_thread
from salver.wire.proto.messages import RolloutReport

_POLL_SECONDS, _STORING_SECONDS = 0.05, 2.0
_MAX_LISTED, _MAX_QUOTED = 100, 5


class _Verdict(NamedTuple):
    fingerprint: str
    report: RolloutReport


class Guard:
    def __init__(self, service: Service, limits: Limits) -> None:
        self._service, self._limits = service, limits
        self._samples: defaultdict[str, Sample] = defaultdict(Sample)
        self._verdicts: dict[tuple[str, int], _Verdict] = {}  # oldest first; only `_take` adds, so workers agree
        service.operations |= {"sample": self._share_sample, "verdict": self._take}

    def reports(self) -> list[RolloutReport]:
        return [verdict.report for verdict in islice(reversed(self._verdicts.values()), _MAX_LISTED)]

    def observe(self, servable: Servable, exchange: Exchange) -> None:
        sample, model = self._samples[servable.name], servable.model
        for request in from_exchange(exchange, model.signatures):
            never_replayed = model.traits[request.usage.signature].writes_state
            sample.add(request._replace(inputs=None) if never_replayed else request, monotonic())

    def keep_only(self, names: Collection[str]) -> None:
        for name in self._samples.keys() - names:
            del self._samples[name]

    async def recall(self, candidate: Candidate) -> str:
        fingerprint = await on_own_thread(holds.fingerprint, candidate)
        stored = await on_own_thread(holds.recall, candidate, fingerprint)
        reports = (report for each, report in reversed(self._verdicts.values()) if each == fingerprint)
        last = next(reports, stored)
        # A version below the one that it was compared with is a rollback, which is never checked.
        if last is not None and last.outcome == last.HELD and candidate.version >= last.old_version:
            report = RolloutReport.FromString(last.SerializeToString())
            report.version = candidate.version
            with suppress(AlreadyExists):
                await self._announce(fingerprint, report)
        self._enforce(candidate, fingerprint)
        return fingerprint

    async def judge(self, candidate: Candidate, fingerprint: str, new: Servable) -> None:
        ready = self._service.catalog.ready(candidate.name)
        if candidate.supersedes and ready and self._report_on(candidate, fingerprint) is None:
            with ready[max(ready, key=lambda version: (version < new.version, version))] as old:
                report = await self._compare(old, new)
            with suppress(AlreadyExists):
                await self._announce(fingerprint, report)
        self._enforce(candidate, fingerprint)

    async def promote(self, name: str, version: int) -> None:
        """Returns once the version serves."""
        service, key, title = self._service, (name, version), f"Version {version} of {clip(name)}"
        if version not in service.catalog.ready(name) or self._is_held(key):  # new files may have its number
            if key not in self._verdicts or not service.manager.wants(name, version):
                raise FailedPrecondition(f"{title} is not being held back. {self._advice(name)}")
            report = RolloutReport.FromString(self._verdicts[key].report.SerializeToString())
            if report.outcome == report.HELD:
                report.outcome, report.time = report.PROMOTED, timestamp()
                await self._announce(self._verdicts[key].fingerprint, report)
        while True:
            state, error = common_statuses(await service.peers.ask("statuses", Selector(name, version)))[version]
            if state is State.AVAILABLE:
                return
            ended = state is State.END and error is not None
            failed = ended and (self._is_held(key) or not isinstance(error, HeldBack))
            if failed or not service.manager.wants(name, version):
                raise FailedPrecondition(f"{title} did not go live. {error or 'Its policy no longer wants it.'}")
            await asyncio.sleep(_POLL_SECONDS)

    def _is_held(self, key: tuple[str, int]) -> bool:
        return key in self._verdicts and self._verdicts[key].report.outcome == RolloutReport.HELD

    def _advice(self, name: str) -> str:
        held = [
            str(version)
            for (model, version), (_, report) in self._verdicts.items()
            if model == name and report.outcome == report.HELD and self._service.manager.wants(name, version)
        ]
        return f"Versions that are: {', '.join(held)}." if held else self._service.catalog.advice(name)

    def _report_on(self, candidate: Candidate, fingerprint: str) -> RolloutReport | None:
        verdict = self._verdicts.get((candidate.name, candidate.version))
        return verdict.report if verdict and verdict.fingerprint == fingerprint else None

    def _enforce(self, candidate: Candidate, fingerprint: str) -> None:
        report = self._report_on(candidate, fingerprint)
        if report is not None and report.outcome == report.HELD:
            more = len(report.problems) - _MAX_QUOTED
            problems = "; ".join([*report.problems[:_MAX_QUOTED], *[f"and {more} more"] * (more > 0)])
            raise HeldBack(
                f"Held back: {problems}. It was compared with version {report.old_version}. "
                "Export a later version, or promote this one."
            )

    async def _compare(self, old: Servable, new: Servable) -> RolloutReport:
        peers, merged = self._service.peers, Sample()
        workers = len(await peers.ask("serving"))
        for request in chain(*await peers.ask("sample", new.name, MAX_BYTES // workers)):
            merged.add(request, 0)
        requests, notes = list(merged.recorded()), []
        if all(request.inputs is None for request in requests):
            warm_up = await on_own_thread(_warm_up_requests, old)
            requests += warm_up
            stand_in = f"the warm-up file of version {old.version} stood in" if warm_up else "none could be replayed"
            notes.append(f"No recent request had been kept, so {stand_in}.")
        report = await compare(old.model, new.model, requests, self._limits)
        report.MergeFrom(RolloutReport(model_name=new.name, version=new.version, old_version=old.version, notes=notes))
        return report

    async def _announce(self, fingerprint: str, report: RolloutReport) -> None:
        topic = f"verdict {report.version} {report.model_name}"
        await self._service.peers.change(topic, "verdict", fingerprint, report.SerializeToString())
        level = logging.WARNING if report.outcome == report.UNCHECKED else logging.INFO
        outcome = report.Outcome.Name(report.outcome).lower()
        log.log(
            level, "Rollout of %s from version %d to %d: %s, after %d replayed request%s. %s",
            clip(report.model_name), report.old_version, report.version, outcome, report.replayed,
            "s" * (report.replayed != 1), " ".join(report.notes),
        )  # fmt: skip

    async def _share_sample(self, name: str, room: int) -> list[Recorded]:
        return list(self._samples[name].recorded(room))

    async def _take(self, fingerprint: str, data: bytes) -> None:
        report = RolloutReport.FromString(data)
        key, promoted = (report.model_name, report.version), report.outcome == report.PROMOTED
        if not promoted and key in self._verdicts and self._verdicts[key].fingerprint == fingerprint:
            raise AlreadyExists("Another worker has given its verdict.")
        self._verdicts.pop(key, None)
        self._verdicts[key] = _Verdict(fingerprint, report)
        with suppress(TimeoutError):
            await asyncio.wait_for(on_own_thread(holds.remember, fingerprint, report), _STORING_SECONDS)
        if promoted:
            self._service.manager.try_again(*key)


def _warm_up_requests(servable: Servable) -> list[Recorded]:
    with suppress(SalverError):  # it may have been deleted or damaged since it was loaded
        return list(islice(chain.from_iterable(map(from_log, warmup_logs(servable.model.folder))), MAX_REQUESTS))
    return []
