"""What a serving version's status says of its engines. TF Serving's reply has one field for text, so it goes there."""

from collections.abc import Mapping

from salver.engines.plan import EngineChoice
from salver.errors import listing


def engine_remarks(choices: Mapping[str, EngineChoice]) -> str:
    """Empty, as in TF Serving, once there is nothing to wait for."""
    racing = [name for name, choice in choices.items() if choice.racing]
    return f"It is serving, and may get faster: the engine race is pending for {listing(racing)}." if racing else ""
