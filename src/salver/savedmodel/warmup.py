"""A version's warm-up file: TFRecords of `PredictionLog`."""

from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError

from salver.errors import DataLoss, InvalidArgument
from salver.savedmodel.reader import unreadable
from salver.wire.proto.messages import PredictionLog
from salver.wire.tfrecord import read_records

WARMUP_FILE = Path("assets.extra/tf_serving_warmup_requests")
MAX_WARMUP_RECORDS = 1000


def warmup_logs(folder: Path) -> Iterator[PredictionLog]:
    """The records of a version's warm-up file; none if it has no such file."""
    path = folder / WARMUP_FILE
    for count, log in enumerate(read_logs(path) if path.is_file() else (), 1):
        if count > MAX_WARMUP_RECORDS:
            raise InvalidArgument(
                f"Number of warmup records exceeds the maximum ({MAX_WARMUP_RECORDS}) at {path}. Keep fewer."
            )
        yield log


def read_logs(path: Path) -> Iterator[PredictionLog]:
    try:
        with path.open("rb") as file:
            yield from map(PredictionLog.FromString, read_records(file))
    except DataLoss as error:
        raise DataLoss(
            f"{path}: {error}. Please verify your warmup data is in TFRecord format, uncompressed."
        ) from None
    except DecodeError:
        raise InvalidArgument(f"Failed to parse warmup record in {path}: each must be a PredictionLog.") from None
    except OSError as error:
        raise unreadable(error) from None
