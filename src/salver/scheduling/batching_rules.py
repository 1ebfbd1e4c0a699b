"""The policy that `--enable_batching` gives a scheduler: BatchingParameters, checked and with their defaults."""

from bisect import bisect_left
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from google.protobuf import text_format

from salver.engines.plan import Plan, Tensors
from salver.errors import InvalidArgument, clip
from salver.scheduling.merging import rows_in
from salver.wire.proto.messages import BatchingParameters
from salver.wire.text import as_text

PER_MODEL_FILE = "batching_params.pbtxt"


@dataclass(frozen=True, slots=True)
class BatchingRules:
    max_request_rows: int = 1000  # a larger request is not batched
    max_run_rows: int = 1000  # less than the above only where requests may be split
    timeout: float = 0.0  # seconds
    max_queued_batches: int = 10
    threads: int = 0  # 0 for one on each CPU
    allowed_sizes: tuple[int, ...] = ()
    pads_lengths: bool = False

    @classmethod
    def from_proto(cls, parameters: BatchingParameters) -> Self:
        most = _at_least(1, parameters, "max_batch_size", 1000)
        splits = parameters.enable_large_batch_splitting.value
        per_run = _at_least(1, parameters, "max_execution_batch_size", most) if splits else most
        if per_run > most:
            raise InvalidArgument(f"max_execution_batch_size ({per_run}) must not be over max_batch_size ({most}).")
        allowed = tuple(sorted(parameters.allowed_batch_sizes))
        if allowed and allowed[-1] not in (most, per_run):
            raise InvalidArgument(
                f"Last entry in allowed_batch_sizes must match max_batch_size: it is {allowed[-1]}, not {most}."
            )
        timeout = _at_least(0, parameters, "batch_timeout_micros", 0) / 1e6
        queued = _at_least(1, parameters, "max_enqueued_batches", 10)
        threads = _at_least(1, parameters, "num_batch_threads", 0)
        return cls(most, per_run, timeout, queued, threads, allowed, parameters.pad_variable_length_inputs)

    def runs_at_once(self, rows: int) -> bool:
        """Whether a lone request is a batch as it stands, with no waiting, padding or splitting."""
        return not self.timeout and not self.allowed_sizes and rows <= self.max_run_rows

    def takes(self, plan: Plan, inputs: Tensors) -> bool:
        """Whether a request may be in a batch. Any other runs alone."""
        # A batch that fails is run again in parts, and padding repeats rows. Neither may happen to a change of state.
        if plan.traits.writes_state:
            return False
        if plan.signature.whole is not None:  # the first dim of a ragged or sparse tensor's parts is not its rows
            return False
        # An input that is left to its default has no rows to join, and an empty one has nothing to pad with.
        whole = len(inputs) == len(plan.inputs) and all(array.size for array in inputs.values())
        return whole and 0 < rows_in(inputs) <= self.max_request_rows

    def run_size(self, rows: int) -> int:
        """The size that a batch of so many rows is padded to."""
        return self.allowed_sizes[bisect_left(self.allowed_sizes, rows)] if self.allowed_sizes else rows


def _at_least(least: int, parameters: BatchingParameters, field: str, default: int) -> int:
    if not parameters.HasField(field):
        return default
    value: int = getattr(parameters, field).value
    if value < least:
        raise InvalidArgument(f"The batching parameter {field} must be at least {least}, and is {value}.")
    return value


def rules_in_folder(folder: Path) -> BatchingRules | None:
    """A version's own rules. One without the file is not batched."""
    path = folder / PER_MODEL_FILE
    if not path.is_file():
        return None
    try:
        return BatchingRules.from_proto(text_format.Parse(as_text(path.read_bytes(), "strict"), BatchingParameters()))
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise InvalidArgument(
            f"Invalid protobuf file {path}: {clip(str(error), 300)} Write, say, `max_batch_size {{ value: 32 }}`."
        ) from None
    except InvalidArgument as error:
        raise InvalidArgument(f"{path}: {error}") from None
