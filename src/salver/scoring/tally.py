"""What a run has done, and what its user must be told of it."""

import sys
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from salver.errors import clip, listing
from salver.scoring.job import Result, Scored

_ERRORS_SHOWN = 5


@dataclass(slots=True)
class Tally:
    empty_keys: set[str]  # for which no row has had a value yet
    unfed: frozenset[str] = frozenset()  # optional inputs that a whole chunk has had no column for
    notes: Counter[str] = field(default_factory=Counter)
    rows: int = 0
    failed: int = 0

    def watch(self, chunks: Iterable[Scored], total: float) -> Generator[Sequence[Result], None, None]:
        """Pass the results on, showing the progress and the first few failures."""
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task("Loading the model", total=total)
            for scored in chunks:
                self._count(scored)
                bar.update(task, advance=scored.progress, description=f"{self.rows:,} rows, {self.failed:,} failed")
                if scored.results:
                    yield scored.results

    def remarks(self) -> Iterator[str]:
        yield from (f"{what}: {count:,}." for what, count in self.notes.items())
        if self.empty_keys:  # only a format with a header shows a mistyped name at the start
            yield f"No row has a value for --key {listing(self.empty_keys)}. Check the spelling."
        if self.unfed:
            yield (
                f"Rows with no column for {listing(self.unfed)} got the model's default. To feed it, pass "
                f"--input '{clip(min(self.unfed))}=COLUMN'."
            )

    def _count(self, scored: Scored) -> None:
        results = scored.results
        self.rows, self.notes = self.rows + len(results), self.notes + scored.notes
        self.unfed |= scored.unfed
        self.empty_keys = {key for key in self.empty_keys if all(result.keys[key] is None for result in results)}
        for result in results:
            if result.error is not None:
                self.failed += 1
                if self.failed <= _ERRORS_SHOWN:
                    place = ", ".join(f"{name} {result.keys[name]}" for name in ("file", "row") if name in result.keys)
                    print(clip(f"{place}: {result.error}", 500), file=sys.stderr)
