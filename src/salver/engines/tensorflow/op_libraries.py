"""Registering custom ops with TensorFlow, from a shared library or from a package of them."""

import mmap
import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from salver.engines.tensorflow.native import api, checked
from salver.errors import InvalidArgument, SalverError, clip
from salver.log import log

_SUFFIXES = (".so", ".dylib")
# A library that registers ops or kernels, through the C++ API or the C API, refers to one of these.
_REGISTRARS = (b"OpDefBuilder", b"KernelDefBuilder", b"TF_RegisterOpDefinition", b"TF_RegisterKernelBuilder")


@cache
def load_ops(source: str) -> None:
    """`source` is a file or a package's name. None of the package's Python runs, so TensorFlow's is not imported."""
    if Path(source).is_file():
        return _load(Path(source))
    libraries, failures = _libraries_in(source), []
    for library in libraries:
        try:
            _load(library)
        except SalverError as error:
            failures.append(error)
    if len(failures) == len(libraries):
        raise failures[0]
    for failure in failures:  # a package may also ship libraries for other hardware
        log.warning("%s", failure)
    return None


def _libraries_in(package: str) -> list[Path]:
    name = package.replace("-", "_")
    spec = find_spec(name) if name.isidentifier() else None
    if spec is None:
        raise InvalidArgument(
            f"--load_ops names {clip(package, 300)}, which is neither a file nor an installed package. "
            "Give the path of a .so file, or install the package beside Salver."
        )
    files = (path for folder in spec.submodule_search_locations or () for path in Path(folder).rglob("*"))
    if libraries := sorted(filter(_registers_ops, files)):
        return libraries
    raise InvalidArgument(f"--load_ops names the package {name}, which holds no library of TensorFlow ops.")


def _registers_ops(path: Path) -> bool:
    if path.suffix not in _SUFFIXES or not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(symbol) >= 0 for symbol in _REGISTRARS) and content.find(b"PyInit_") < 0


def _load(library: Path) -> None:
    try:
        with checked() as status:
            api().LoadLibrary(os.fsencode(library.resolve()), status)
    except SalverError as error:
        raise InvalidArgument(
            f"Cannot load the ops in {library}: {clip(str(error), 300)}. "
            f"It must be built for this platform and for TensorFlow {api().Version().decode()}."
        ) from None
