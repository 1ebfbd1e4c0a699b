"""Loading TensorFlow's library on a thread, while this one imports the server."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

# The dynamic loader has one lock, so an import of compiled code would wait for TensorFlow's. These come first.
_WITH_COMPILED_CODE = (
    "asyncio", "csv", "google.protobuf.message_factory", "google_crc32c", "hashlib", "httptools", "json", "ml_dtypes",
    "numpy.random", "orjson", "pickle", "psutil", "resource", "simdjson", "statistics", "tempfile", "uuid", "uvloop",
)  # fmt: skip


@contextmanager
def loading_tensorflow() -> Iterator[None]:
    """The thread has ended when the block does, so the process may then fork."""
    for name in _WITH_COMPILED_CODE:
        with suppress(ImportError):  # whatever needs it will say so
            import_module(name)
    from salver.engines.tensorflow.native import library_loader
    from salver.engines.tensorflow.onednn import decide_onednn

    decide_onednn()
    thread = threading.Thread(target=library_loader(), name="salver-preload")
    thread.start()
    try:
        yield
    finally:
        thread.join()
