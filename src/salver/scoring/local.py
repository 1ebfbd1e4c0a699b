"""Scoring in this process: a chunk on each core, so that one is decoded while another runs."""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

from salver.scoring.job import Job, Scored
from salver.scoring.pieces import Piece
from salver.scoring.readers import read_chunks
from salver.scoring.scorer import Scorer


def score_here(job: Job, pieces: Sequence[Piece]) -> Generator[Scored, None, None]:
    scorer = Scorer(job)
    threads, running = scorer.runs_at_once, deque[Future[Scored]]()
    # The scorer closes first, which ends the chunks that the pool would otherwise wait for.
    with ThreadPoolExecutor(threads, "salver-score") as pool, closing(scorer):
        for piece in pieces:
            for chunk in read_chunks(piece, job, scorer.columns):
                rows = scorer.prepared(chunk)
                # Parsing text holds the interpreter, and decoding an image does not.
                running.append(
                    pool.submit(scorer.scored, chunk, rows if piece.format == "images" else [*rows], threads > 1)
                )
                if len(running) > threads:
                    yield running.popleft().result()
        while running:
            yield running.popleft().result()
