"""Turning the exceptions of Keras, TensorFlow and users' code into one line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from salver.errors import InvalidArgument, SalverError, clip

# Colours, and TensorFlow's notes on which node failed.
_CLUTTER = re.compile(r"\x1b\[[0-9;]*m|\{\{\w+ [^}]*\}\}|\n\t \[\[.*|Detected at node(?s:.*?)\nNode: .*")
# The paragraphs in which Keras, AutoGraph and TensorFlow say where something happened, rather than what.
_CONTEXT = re.compile(
    r"(in user code|File \"|Exception encountered when calling|Graph execution error|Detected at node|"
    r"(Call a|A)rguments received|Original stack trace)"
)


@contextmanager
def blaming(what: str, fix: str = "") -> Iterator[None]:
    """Foreign code can raise anything. Python callers still find the original in `__cause__`."""
    try:
        yield
    except SalverError:
        raise
    except Exception as error:
        raise InvalidArgument(f"{what} ({gist(error)}). {fix}".rstrip()) from error


def gist(error: BaseException) -> str:
    """The kind of an exception, and the first paragraph of its text that gives a reason."""
    paragraphs = (" ".join(part.split()) for part in re.split(r"\n\s*\n", _CLUTTER.sub("", str(error))))
    reason = next((part for part in paragraphs if part and not _CONTEXT.search(part[:80])), "")
    kind = f"{type(error).__name__}: "
    return f"{kind}{clip(reason.removeprefix(kind).rstrip('.'), 300)}".removesuffix(": ")
