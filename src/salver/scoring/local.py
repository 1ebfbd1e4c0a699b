"""Scoring in this process, one chunk at a time."""

from collections.abc import Generator, Sequence
from contextlib import closing

from salver.scoring.job import Job, Scored
from salver.scoring.pieces import Piece
from salver.scoring.readers import read_chunks
from salver.scoring.scorer import Scorer


def score_here(job: Job, pieces: Sequence[Piece]) -> Generator[Scored, None, None]:
    with closing(Scorer(job)) as scorer:
        for piece in pieces:
            yield from map(scorer.score, read_chunks(piece, job))
