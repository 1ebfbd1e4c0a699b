"""Whether the first models will need TensorFlow, so that it can be loaded ahead of them, and only then."""

from contextlib import suppress
from pathlib import Path

from salver.formats.savedmodel.format import SavedModelFormat
from salver.savedmodel.versions import versions_in
from salver.wire.proto.messages import ModelServerConfig


def needs_tensorflow(config: ModelServerConfig, prefer_tflite: bool) -> bool:
    """A model in a bucket does not count: if it needs TensorFlow, its load sees to that."""
    for model in () if prefer_tflite else config.model_config_list.config:
        with suppress(OSError, ValueError):
            base = Path(model.base_path)
            if any(map(SavedModelFormat().recognizes, [base, *versions_in(base).values()])):
                return True
    return False
