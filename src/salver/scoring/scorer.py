"""Chunks of rows through a model. Rows share a run only where that cannot change their answers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from time import monotonic
from typing import Any, TypeAlias

from salver.autotune.autotuner import start_race
from salver.engines.engine import TENSORFLOW
from salver.engines.plan import Plan, Tensors
from salver.errors import Cancelled, InvalidArgument, SalverError, listing
from salver.formats.loaded import open_model
from salver.model.composites import as_rows, joined, part_aliases
from salver.model.names import choose_signature, output_aliases
from salver.scheduling.merging import cut, join, may_merge, rows_in
from salver.scoring.cells import has_batch, row_size
from salver.scoring.columns import columns_note
from salver.scoring.feeding import Feeder, features_of
from salver.scoring.job import Chunk, Job, Result, Row, Scored, WholeCell
from salver.wire.dtypes import Array, bytes_in
from salver.wire.uneven import Ragged

_MAX_WAITING_BYTES = 32 << 20  # of decoded inputs: a small image file can hold a large array
_PHOTO_BYTES = 64 << 10
_LONGEST_RUN = 1.0  # seconds; a larger batch gains nothing, and slows the race and a stop
_Prepared: TypeAlias = tuple[Result, Tensors | None]  # a row's result so far, and its feeds unless it has failed
_Waiting: TypeAlias = list[tuple[int, Tensors]]  # each row's position in its chunk, and its feeds


class Scorer:
    """Several threads may use it at a time."""

    def __init__(self, job: Job) -> None:
        self._job, self._model = job, open_model(job.model, job.engines)
        self._name = choose_signature(self._model.signatures, job.signature)
        flat, self._traits = self._model.signatures[self._name], self._model.traits[self._name]
        self._signature = signature = flat.whole or flat
        self._outputs = part_aliases(signature.outputs, dict.fromkeys(output_aliases(job.outputs, signature).values()))
        self._feeder = Feeder(flat, self._traits, self._outputs, job)
        self.columns = self._feeder.columns
        self._batched = self._feeder.takes_examples or all(map(has_batch, signature.inputs.values()))
        self._of_any_length = {name for name, spec in signature.outputs.items() if row_size(spec) is None}
        self._most_rows = job.batch_size
        # Runs that change something must keep their order. Other runtimes than TensorFlow use every core for each.
        self.runs_at_once = (
            min(self._traits.runs_at_once or job.engines.threads, job.engines.threads) if self._traits.pure else 1
        )
        if job.engines.engine != TENSORFLOW:
            start_race(self._model)

    def close(self) -> None:
        self._model.close()

    def prepared(self, chunk: Chunk) -> Iterator[_Prepared]:
        """Raises at once for a fault that every row would have. The rows are decoded as they are taken."""
        if chunk.header is not None:
            self._feeder.layout(header := tuple(chunk.header))
            if missing := set(self._job.keys) - self._feeder.key_columns(header).keys():
                raise InvalidArgument(f"--key names {listing(missing)}. {columns_note(header)}")
        return map(self._prepare, chunk.rows)

    def scored(self, chunk: Chunk, rows: Iterable[_Prepared], crowded: bool = False) -> Scored:
        """One result for each row, in order. `crowded` says that other chunks want the cores too."""
        results: list[Result] = []
        waiting: _Waiting = []
        size = 0
        for position, (result, feeds) in enumerate(rows):
            if self._model.closed:
                raise Cancelled("The run was stopped.")
            results.append(result)
            if feeds is not None:
                waiting.append((position, feeds))
                size += (row_bytes := sum(map(bytes_in, feeds.values())))
                if size > _MAX_WAITING_BYTES or len(waiting) >= self._most_rows or self._is_best_alone(row_bytes):
                    self._run_all(waiting, results, crowded)
                    waiting, size = [], 0
        self._run_all(waiting, results, crowded)
        unfed = self._feeder.unfed(row.values for row in chunk.rows)
        return Scored(results, chunk.progress, chunk.position, chunk.notes, unfed)

    def _is_best_alone(self, row_bytes: int) -> bool:
        """One photo keeps a core busy, and its layers stay in the core's cache."""
        traits, shares_anyway = self._traits, self._model.on_gpu or self._job.assume_independent_rows
        convolves = traits.dense and not traits.streams_weights
        return convolves and not shares_anyway and (traits.decodes_images or row_bytes > _PHOTO_BYTES)

    def _prepare(self, row: Row) -> _Prepared:
        columns: Mapping[str, Any] = {} if isinstance(row.values, bytes) else row.values
        values, feeds, problem, keys = row.values, None, row.error, dict.fromkeys(self._job.keys)
        try:
            if isinstance(values, bytes):
                as_it_is = self._feeder.takes_examples and not self._job.columns
                columns = {} if as_it_is and not keys else features_of(values)
                values = values if as_it_is else columns
            for key, column in self._feeder.key_columns(tuple(columns)).items() if keys else ():
                keys[key] = int(value) if isinstance(value := columns[column], WholeCell) else value
            if problem is None:
                feeds = self._feeder.feeds(values)
        except SalverError as error:
            problem = str(error)
        return Result({**row.place, **keys}, {}, problem, self._of_any_length), feeds

    def _run_all(self, waiting: _Waiting, results: list[Result], crowded: bool) -> None:
        alike: dict[object, _Waiting] = defaultdict(list)
        for position, feeds in waiting:
            alike[tuple((alias, array.shape) for alias, array in feeds.items())].append((position, feeds))
        for group in alike.values():
            self._run(group, results, crowded)

    def _run(self, group: _Waiting, results: list[Result], crowded: bool) -> None:
        """A failed run is halved until the rows at fault stand alone."""
        try:
            answers = self._answers([feeds for _, feeds in group], crowded)
        except SalverError as error:
            if len(group) == 1:
                results[group[0][0]] = results[group[0][0]]._replace(error=" ".join(str(error).split()))
                return
            self._run(group[: len(group) // 2], results, crowded)
            self._run(group[len(group) // 2 :], results, crowded)
            return
        if answers is None:
            for member in group:
                self._run([member], results, crowded)
            return
        for (position, _), outputs in zip(group, answers, strict=True):
            results[position] = results[position]._replace(outputs=self._unbatched(outputs))

    def _answers(self, rows: list[Tensors], crowded: bool) -> list[Tensors] | None:
        """None if these rows must run one at a time."""
        plan = self._model.plan(self._name, rows[0], self._outputs)
        if len(rows) == 1:
            return [plan.run(rows[0], crowded)]
        if not self._may_share(plan, rows[0]):
            return None
        started, shares = monotonic(), cut(plan.run(join(rows), crowded), [1] * len(rows))
        if monotonic() - started > _LONGEST_RUN and not self._job.assume_independent_rows:
            self._most_rows = max(1, min(self._most_rows, len(rows) // 2))
        return None if shares is None else list(shares)

    def _may_share(self, plan: Plan, feeds: Tensors) -> bool:
        if not self._batched or self._signature.has_parts or rows_in(feeds) != 1:
            return False
        return self._job.assume_independent_rows or may_merge(plan, feeds)

    def _unbatched(self, outputs: Tensors) -> Tensors:
        if not self._signature.has_parts:
            return {alias: self._first_row(array) for alias, array in outputs.items()}
        return {name: self._first_row(value) for name, value in joined(self._signature, outputs).items()}

    def _first_row(self, value: Array | Ragged) -> Array:
        if not isinstance(value, Ragged):
            return value[0, ...] if self._batched and value.shape[:1] == (1,) else value
        is_one_row = self._batched and value.splits and len(value.splits[0]) == 2
        return as_rows(Ragged(value.values, value.splits[1:]) if is_one_row else value)
