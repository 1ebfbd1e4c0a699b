"""A user's sample of real requests: a request log, or a dataset of which each row is one request."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from salver.engines.plan import Tensors
from salver.engines.settings import EngineSettings
from salver.errors import InvalidArgument, SalverError
from salver.formats.samples import inputs_in
from salver.graph.traits import GraphTraits
from salver.model.names import choose_signature
from salver.savedmodel.signatures import Signature
from salver.savedmodel.warmup import read_logs
from salver.scoring.feeding import Feeder, features_of
from salver.scoring.job import CsvOptions, Job, Row
from salver.scoring.pieces import dataset_at
from salver.scoring.readers import read_chunks
from salver.servables.request_log_files import log_files_at


class Request(NamedTuple):
    signature: str
    inputs: Tensors
    place: str  # where its user can find it


@dataclass(frozen=True, slots=True)
class Sample:
    path: Path
    signature: str | None = None  # of a dataset's rows. A log names its own, and this picks among them
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    format: str | None = None
    csv: CsvOptions = field(default_factory=CsvOptions)

    def requests(self, signatures: Mapping[str, Signature], traits: Mapping[str, GraphTraits]) -> Iterator[Request]:
        """Read as they are taken. Raises at the first that cannot be read, or if there are none."""
        found = False
        for request in self._logged(signatures) if self._is_log() else self._rows(signatures, traits):
            found = True
            yield request
        if not found:
            raise InvalidArgument(f"{self.path} holds no request for this model. Give a sample of its own traffic.")

    def _is_log(self) -> bool:
        """A log and a dataset of tf.Examples are both TFRecords."""
        with suppress(SalverError, StopIteration):
            return self.format is None and bool(next(read_logs(log_files_at(self.path)[0])).WhichOneof("log_type"))
        return False

    def _logged(self, signatures: Mapping[str, Signature]) -> Iterator[Request]:
        wanted = [choose_signature(signatures, self.signature)] if self.signature else signatures
        for file in log_files_at(self.path):
            for number, log in enumerate(read_logs(file), 1):
                if (found := inputs_in(log)) and found[0] in wanted:
                    yield Request(*found, f"file {file.name}, request {number}")

    def _rows(self, signatures: Mapping[str, Signature], traits: Mapping[str, GraphTraits]) -> Iterator[Request]:
        name = choose_signature(signatures, self.signature)
        job = Job(Path(), EngineSettings(), columns=self.columns, csv=self.csv)
        feeder = Feeder(signatures[name], traits.get(name, GraphTraits()), (), job)
        for piece in dataset_at(self.path.absolute(), self.format).pieces:
            for chunk in read_chunks(piece, job, feeder.columns):
                if chunk.header is not None:
                    feeder.layout(tuple(chunk.header))
                yield from (self._request(name, row, feeder) for row in chunk.rows)

    def _request(self, name: str, row: Row, feeder: Feeder) -> Request:
        place, values = ", ".join(f"{key} {value}" for key, value in row.place.items()), row.values
        try:
            if row.error is not None:
                raise InvalidArgument(row.error)
            if isinstance(values, bytes) and (self.columns or not feeder.takes_examples):
                values = features_of(values)
            return Request(name, feeder.feeds(values), place)
        except InvalidArgument as error:
            raise InvalidArgument(f"{self.path}, {place}: {error}") from None
