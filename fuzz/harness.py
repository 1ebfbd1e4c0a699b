"""Runs one target under atheris.

A target is a module with `seeds()`, which gives valid inputs, and `check(data)`, which raises if it finds a fault. It
ends with `if __name__ == "__main__": fuzz(check, seeds)`. Only that call needs atheris, so tests can run the rest.
"""

import gc
import hashlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FunctionType

_BUILD = Path(__file__).parents[1] / "build/fuzz"
_DEFAULT_FLAGS = ("-max_total_time=180", "-timeout=20", "-print_final_stats=1")


def fuzz(check: Callable[[bytes], object], seeds: Callable[[], Iterable[bytes]]) -> None:
    """The corpus grows in build/fuzz/TARGET/corpus, and findings land beside it. Name a finding to run it again."""
    import atheris

    folder = _BUILD / Path(sys.argv[0]).stem
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for seed in seeds():
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    for function in _functions_to_cover():
        atheris.instrument_func(function)
    program, *given = sys.argv
    inputs = [str(corpus)] if all(argument.startswith("-") for argument in given) else []
    atheris.Setup([program, *_DEFAULT_FLAGS, f"-artifact_prefix={folder}/", *given, *inputs], check)
    atheris.Fuzz()


def _functions_to_cover() -> list[FunctionType]:
    """Those of Salver's that have been imported. Inner ones are covered along with the function that holds them."""
    functions = (each for each in gc.get_objects() if type(each) is FunctionType)
    ours = (each for each in functions if each.__globals__.get("__name__", "").startswith("salver."))
    return [each for each in ours if "<" not in each.__code__.co_qualname + each.__code__.co_filename]
