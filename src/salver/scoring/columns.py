"""Which of a table's columns feed a model's inputs, and which are its keys."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from salver.errors import InvalidArgument, clip, listing
from salver.model.spelling import folded, meant
from salver.savedmodel.specs import TensorSpec
from salver.scoring.cells import row_size
from salver.scoring.job import IMAGE_COLUMN


@dataclass(slots=True)
class Columns:
    targets: Mapping[str, TensorSpec]  # the signature's inputs, or the features of the tf.Examples that it parses
    required: Collection[str]
    patterns: Mapping[str, Sequence[str]]  # of --input, by target. With none, the target takes its default
    keys: Sequence[str]
    _first_matches: dict[tuple[str, int], list[str]] = field(default_factory=dict)  # by pattern and count

    def __post_init__(self) -> None:
        if unknown := self.patterns.keys() - self.targets.keys():
            raise InvalidArgument(f"--input names {listing(unknown)}, but the model takes {listing(self.targets)}.")

    def recognized(self, cells: Sequence[str]) -> int:
        """How many of the names that are looked for would be found, if this row were the header."""
        names = {*map(folded, cells)}
        patterns = [pattern for each in self.patterns.values() for pattern in each]
        found = sum(folded(name) in names for name in {*self.targets, *self.keys} - self.patterns.keys())
        return found + sum(any(fnmatchcase(name, folded(pattern)) for name in names) for pattern in patterns)

    def layout(self, header: Sequence[str]) -> dict[str, list[str]]:
        """The columns that feed each target. Raises if there are too few to run the model."""
        by_name = _named(self.targets.keys() - self.patterns.keys(), header, self.targets)
        layout = {name: [column] for name, column in by_name.items()}
        for name, patterns in self.patterns.items():
            if patterns:
                layout[name] = [column for pattern in patterns for column in self._matching(pattern, header)]
        if not layout and list(header) == [IMAGE_COLUMN] and len(self.targets) == 1:
            layout = {name: [IMAGE_COLUMN] for name in self.targets}
        if missing := ({*self.required} - layout.keys() if layout else self.targets.keys()):
            advice = f"Name the columns to use, as in --input {clip(min(missing))}=COLUMN,COLUMN."
            raise InvalidArgument(f"No column feeds {listing(missing, limit=8)}. {columns_note(header)} {advice}")
        if unfed := self.targets.keys() - layout.keys() - self.patterns.keys():
            self._refuse_slips(unfed, {*header}.difference(self.key_columns(header).values(), *layout.values()))
        return layout

    def key_columns(self, header: Sequence[str]) -> dict[str, str]:
        return _named(self.keys, header, self.keys)

    def numeric(self, header: Sequence[str]) -> set[str]:
        """The columns that hold one number each."""
        layout, specs = self.layout(header), self.targets
        single = (name for name, columns in layout.items() if len(columns) > 1 or row_size(specs[name]) == 1)
        return {column for name in single if specs[name].dtype != "string" for column in layout[name]}

    def _refuse_slips(self, unfed: Collection[str], unused: Collection[str]) -> None:
        for column in sorted(unused):
            if name := meant(column, unfed):
                raise InvalidArgument(
                    f"No column feeds {clip(name)}, and '{clip(column)}' looks like it. Pass "
                    f"--input '{clip(name)}={clip(column)}', or --input '{clip(name)}=' for its default."
                )

    def _matching(self, pattern: str, header: Sequence[str]) -> list[str]:
        found = [pattern] if pattern in header else [column for column in header if fnmatchcase(column, pattern)]
        if "*" in pattern:
            found = found or [column for column in header if fnmatchcase(folded(column), folded(pattern))]
        if not (found := found or [*_named([pattern], header, ()).values()]):
            raise InvalidArgument(f"No column matches '{clip(pattern)}' in --input. {columns_note(header)}")
        earlier = self._first_matches.setdefault((pattern, len(found)), found)
        if found != earlier and set(found) == set(earlier):
            raise InvalidArgument(
                f"The columns that '{clip(pattern)}' matches come in another order than in earlier rows. "
                "Name each one in --input, in the model's order."
            )
        return found


def _named(names: Collection[str], header: Sequence[str], taken: Collection[str]) -> dict[str, str]:
    """Each name's column, if it has one: spelt exactly so, or else alike. One that is `taken` is not another's."""
    alike, exact = defaultdict(list), {*header}
    for column in header:
        if column not in taken:
            alike[folded(column)].append(column)
    found = {name: [name] if name in exact else alike[folded(name)] for name in names}
    for name, columns in found.items():
        if len(columns) > 1:
            raise InvalidArgument(
                f"Each of {listing(columns)} could be {clip(name)}. Rename one, or give its exact name."
            )
    return {name: columns[0] for name, columns in found.items() if columns}


def columns_note(header: Sequence[str]) -> str:
    note = f"The columns are: {listing(header, limit=8) or 'none'}."
    return f"{note} A CSV file needs a line that names them." if "" in header or len(header) == 1 else note
