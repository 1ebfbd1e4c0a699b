"""Chunks of rows through a model. Rows share a run only where that cannot change their answers."""

from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from typing import Any, TypeAlias

from salver.engines.plan import Plan, Tensors
from salver.errors import InvalidArgument, SalverError, listing
from salver.formats.loaded import open_model
from salver.model.names import choose_signature, output_aliases
from salver.scheduling.merging import cut, join, may_merge, rows_in
from salver.scoring.feeding import Feeder, columns_note, features_of, has_batch
from salver.scoring.job import Chunk, Job, Result, Row, Scored
from salver.scoring.pieces import Piece
from salver.scoring.readers import read_chunks
from salver.wire.dtypes import bytes_in

_MAX_WAITING_BYTES = 32 << 20  # of decoded inputs: a small image file can hold a large array
_Waiting: TypeAlias = list[tuple[int, Tensors]]  # each row's position in its chunk, and its feeds


class Scorer:
    def __init__(self, job: Job) -> None:
        self._job, self._model = job, open_model(job.model, job.engines)
        self._name = choose_signature(self._model.signatures, job.signature)
        signature = self._model.signatures[self._name]
        self._outputs = list(dict.fromkeys(output_aliases(job.outputs, signature).values()))
        self._feeder = Feeder(signature, self._model.traits[self._name], self._outputs, job)
        self._batched = self._feeder.takes_examples or all(map(has_batch, signature.inputs.values()))

    def close(self) -> None:
        self._model.close()

    def score(self, chunk: Chunk) -> Scored:
        """One result for each row, in order. Raises only for a fault that every row would have."""
        if chunk.header is not None:
            self._feeder.layout(tuple(chunk.header))
            if missing := set(self._job.keys) - set(chunk.header):
                raise InvalidArgument(f"--key names {listing(missing)}. {columns_note(chunk.header)}")
        results: list[Result] = []
        waiting: _Waiting = []
        size = 0
        for position, row in enumerate(chunk.rows):
            result, feeds = self._prepare(row)
            results.append(result)
            if feeds is not None:
                waiting.append((position, feeds))
                size += sum(map(bytes_in, feeds.values()))
            if size > _MAX_WAITING_BYTES:
                self._run_all(waiting, results)
                waiting, size = [], 0
        self._run_all(waiting, results)
        return Scored(results, chunk.progress)

    def _prepare(self, row: Row) -> tuple[Result, Tensors | None]:
        """The row's result so far, and its feeds unless it has failed."""
        columns: Mapping[str, Any] = {} if isinstance(row.values, bytes) else row.values
        values, feeds, problem = row.values, None, row.error
        try:
            if isinstance(values, bytes):
                as_it_is = self._feeder.takes_examples and not self._job.columns
                columns = {} if as_it_is and not self._job.keys else features_of(values)
                values = values if as_it_is else columns
            if problem is None:
                feeds = self._feeder.feeds(values)
        except SalverError as error:
            problem = str(error)
        return Result({**row.place, **{key: columns.get(key) for key in self._job.keys}}, {}, problem), feeds

    def _run_all(self, waiting: _Waiting, results: list[Result]) -> None:
        alike: dict[object, _Waiting] = defaultdict(list)
        for position, feeds in waiting:
            alike[tuple((alias, array.shape) for alias, array in feeds.items())].append((position, feeds))
        for group in alike.values():
            self._run(group, results)

    def _run(self, group: _Waiting, results: list[Result]) -> None:
        """A failed run is halved until the rows at fault stand alone."""
        try:
            answers = self._answers([feeds for _, feeds in group])
        except SalverError as error:
            if len(group) == 1:
                results[group[0][0]] = results[group[0][0]]._replace(error=" ".join(str(error).split()))
                return
            self._run(group[: len(group) // 2], results)
            self._run(group[len(group) // 2 :], results)
            return
        if answers is None:
            for member in group:
                self._run([member], results)
            return
        for (position, _), outputs in zip(group, answers, strict=True):
            results[position] = results[position]._replace(outputs=self._unbatched(outputs))

    def _answers(self, rows: list[Tensors]) -> list[Tensors] | None:
        """None if these rows must run one at a time."""
        plan = self._model.plan(self._name, rows[0], self._outputs)
        if len(rows) == 1:
            return [plan.run(rows[0])]
        shares = cut(plan.run(join(rows)), [1] * len(rows)) if self._may_share(plan, rows[0]) else None
        return None if shares is None else list(shares)

    def _may_share(self, plan: Plan, feeds: Tensors) -> bool:
        if not self._batched or rows_in(feeds) != 1:
            return False
        return self._job.assume_independent_rows or may_merge(plan, feeds)

    def _unbatched(self, outputs: Tensors) -> Tensors:
        return {
            alias: array[0, ...] if self._batched and array.shape[:1] == (1,) else array
            for alias, array in outputs.items()
        }


def score_here(job: Job, pieces: Sequence[Piece]) -> Generator[Scored, None, None]:
    with closing(Scorer(job)) as scorer:
        for piece in pieces:
            yield from map(scorer.score, read_chunks(piece, job))
