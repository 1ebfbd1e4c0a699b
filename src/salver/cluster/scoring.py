"""Scoring on Ray Data: tasks read the pieces, a pool of actors scores the chunks, and the caller gets them in order.

Values cross Ray's tables pickled, because rows need not share a schema. A SalverError crosses as a value, so that it
reaches the user as one line and is not retried.
"""

import logging
import pickle
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import ray

from salver.errors import SalverError, Unavailable, clip
from salver.scoring.columns import Columns
from salver.scoring.job import Job, Scored
from salver.scoring.pieces import Piece
from salver.scoring.readers import read_chunks
from salver.scoring.scorer import Scorer

_BLOCK_BYTES = 256 << 10  # Ray's 128 MiB would send a whole file to one actor
_Record = Mapping[str, bytes]


def score_on_ray(job: Job, pieces: Sequence[Piece]) -> Generator[Scored, None, None]:
    """Every node must see the model and the input at the same paths. Each actor has one CPU."""
    _join_cluster()
    try:
        _configure(ray.data.DataContext.get_current())
        with closing(Scorer(replace(job, engines=replace(job.engines, engine="tensorflow")))) as scorer:
            columns = scorer.columns  # by which a reader knows a header
        job = replace(job, engines=replace(job.engines, intra_op_threads=1, inter_op_threads=1))
        actors = max(1, int(ray.cluster_resources().get("CPU", 0)) - 1)  # one CPU is left for reading
        chunks = ray.data.from_items(list(map(_record, pieces)), override_num_blocks=len(pieces))
        scored = chunks.flat_map(_read, fn_args=(job, columns)).map(
            _Actor, fn_constructor_args=(job,), num_cpus=1, compute=ray.data.ActorPoolStrategy(max_size=actors)
        )
        for record in scored.iter_rows():
            yield _value(record)
    except ray.exceptions.RayError as error:
        cause = clip(str(error).strip().rpartition("\n")[2], 300)
        raise Unavailable(f"Ray failed: {cause} Check that every node has this version of salver[ray].") from None
    finally:
        ray.shutdown()


def _join_cluster() -> None:
    """Never start one: a new head node asks the clouds' metadata services where it is, whatever its settings."""
    try:
        ray.init(address="auto", log_to_driver=False, logging_level=logging.ERROR)
    except ConnectionError:
        raise Unavailable(
            "No Ray cluster was found. Run this on one of a cluster's nodes, or start one with `ray start --head`. "
            "RAY_ADDRESS chooses among several."
        ) from None


def _configure(context: Any) -> None:
    context.execution_options.preserve_order = True
    context.target_max_block_size = _BLOCK_BYTES
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)


def _record(value: object) -> dict[str, bytes]:
    return {"pickled": pickle.dumps(value)}


def _value(record: _Record) -> Any:
    value = pickle.loads(record["pickled"])
    if isinstance(value, SalverError):
        raise value
    return value


def _read(record: _Record, job: Job, columns: Columns) -> Iterator[dict[str, bytes]]:
    try:
        yield from map(_record, read_chunks(_value(record), job, columns))
    except SalverError as error:
        yield _record(error)


class _Actor:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._scorer: Scorer | None = None  # loaded at the first call, where a failure can be returned

    def __call__(self, record: _Record) -> dict[str, bytes]:
        try:
            self._scorer = self._scorer or Scorer(self._job)
            chunk = _value(record)
            return _record(self._scorer.scored(chunk, self._scorer.prepared(chunk)))
        except SalverError as error:
            return _record(error)
