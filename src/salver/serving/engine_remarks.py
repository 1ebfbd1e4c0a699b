"""What a serving version's status says of its engines. TF Serving's reply has one field for text, so it goes there."""

from collections.abc import Mapping

from salver.engines.plan import FLOAT32_PRECISION, EngineChoice
from salver.errors import clip, listing


def engine_remarks(choices: Mapping[str, EngineChoice]) -> str:
    """Empty, as in TF Serving, for an ordinary version with nothing to wait for."""
    remarks = [
        f"Signature {clip(name)} runs in {choice.precision}{choice.precision_note and ': '}{choice.precision_note}."
        for name, choice in choices.items()
        if choice.precision != FLOAT32_PRECISION or choice.precision_note
    ]
    if racing := [name for name, choice in choices.items() if choice.racing]:
        remarks.append(f"It is serving, and may get faster: the engine race is pending for {listing(racing)}.")
    return " ".join(remarks)
