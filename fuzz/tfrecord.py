"""TFRecord files: whatever is read, framed again, is the start of the file. The rest is refused as DataLoss."""

from collections.abc import Iterator
from io import BytesIO

from fuzz.harness import fuzz
from salver.errors import DataLoss
from salver.wire.tfrecord import frame_record, read_records


def seeds() -> Iterator[bytes]:
    yield b"".join(map(frame_record, [b"one", b"", b"three" * 40]))


def check(data: bytes) -> None:
    framed = b""
    try:
        for record in read_records(BytesIO(data)):
            framed += frame_record(record)
    except DataLoss:
        assert data.startswith(framed) and data != framed
    else:
        assert data == framed
    # Mutation seldom finds a checksum, so the input is also tried as the data of records.
    records = data.split(b"\n")
    assert list(read_records(BytesIO(b"".join(map(frame_record, records))))) == records


if __name__ == "__main__":
    fuzz(check, seeds)
