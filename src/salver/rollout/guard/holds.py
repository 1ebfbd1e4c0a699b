"""Holds, kept by the content of a version so that they outlast a restart and a fresh copy. These calls block."""

import hashlib
from contextlib import suppress

from google.protobuf.message import DecodeError

from salver.formats.table import deciding_files
from salver.lifecycle.gate import Candidate
from salver.rollout import state
from salver.wire.proto.messages import RolloutReport


def fingerprint(candidate: Candidate) -> str:
    """Of the model's name and the version's content, whatever its number, place, times and modes."""
    digest = hashlib.sha256(candidate.name.encode())
    for name in sorted(deciding_files(candidate.stamps)):
        path = candidate.folder / name
        if not path.name.startswith(".") and path.is_file():
            with path.open("rb") as file:
                digest.update(ascii(name).encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def recall(candidate: Candidate, fingerprint: str) -> RolloutReport | None:
    """The stored report on this content."""
    for key in (fingerprint, _first_release_key(candidate)):
        with suppress(DecodeError):
            if data := state.read(f"holds/{key}"):
                return RolloutReport.FromString(data)
    return None


def remember(fingerprint: str, report: RolloutReport) -> None:
    """A hold is kept, and so is the promotion that lifts it."""
    if report.outcome in (report.HELD, report.PROMOTED):
        stored = RolloutReport.FromString(report.SerializeToString())
        # What follows a colon is TensorFlow's error. It can quote a request, and no request may reach the disk.
        stored.problems[:] = [problem.partition(": ")[0] for problem in report.problems]
        state.write(f"holds/{fingerprint}", stored.SerializeToString(), "the guard's verdict")


def _first_release_key(candidate: Candidate) -> str:
    """Release 0.1.0 named a hold after the version's place and stamps. One that is found is stored again by content."""
    identity = candidate.name, candidate.address, sorted(candidate.stamps.items())
    return hashlib.sha256(ascii(identity).encode()).hexdigest()
