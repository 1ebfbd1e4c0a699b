"""The inputs that an export is verified and warmed up with: the user's, or made up."""

import io
import os
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from salver.errors import InvalidArgument, clip, listing
from salver.exporting.options import local_path, read_file
from salver.model.casting import cast
from salver.model.composites import as_parts
from salver.model.feeds import feeds_for
from salver.model.files import read_value
from salver.savedmodel.signatures import Signature
from salver.savedmodel.specs import TensorSpec
from salver.wire.dtypes import BY_NAME, FLOATS, Array, shape_text, string_array
from salver.wire.proto.examples import FeatureKind, serialize_example

Arrays: TypeAlias = dict[str, Array]

# The size given to a free dim, by the tensor's rank. Images must outlast a deep network's pooling.
_FREE_SIZES = {4: 224}
_FREE_SIZE = 32


def read_sample(sample: Any) -> Any:
    """A `.npz` file's arrays. What any other file means depends on the input, so it stays a path for now."""
    if not isinstance(sample, str | os.PathLike):
        return sample
    path = local_path(sample)
    data = read_file(path)
    if path.suffix.lower() != ".npz":
        return path
    try:
        return dict(np.lib.npyio.NpzFile(io.BytesIO(data)))
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise InvalidArgument(
            f"{path} is not a whole .npz file of numbers or text. Write it with numpy.savez."
        ) from None


def fitted(sample: Any, specs: Mapping[str, TensorSpec]) -> Arrays:
    values = sample if isinstance(sample, Mapping) else {next(iter(specs)): sample}
    if values.keys() != specs.keys():
        raise InvalidArgument(
            f"--sample must hold an array for each input, as a .npz file does, by name: {listing(specs)}."
        )
    uneven = {name: values[name] for name, spec in specs.items() if spec.layout}
    dense = {name: _fitted(name, values[name], spec) for name, spec in specs.items() if not spec.layout}
    return dense | feeds_for(Signature(specs, {}), uneven, {})


def made_up(specs: Mapping[str, TensorSpec], rows: int, image_inputs: Collection[str]) -> Arrays:
    random = np.random.default_rng(rows)
    values = {
        name: (_images if name in image_inputs else _values)(spec, _shape(name, spec, rows), random)
        for name, spec in specs.items()
    }
    return as_parts(Signature(specs, {}), values)


def as_examples(arrays: Arrays) -> Array:
    """One serialized `tf.Example` for each row."""
    rows = min(map(len, arrays.values()))
    return string_array(
        [serialize_example({name: _feature(array, row) for name, array in arrays.items()}) for row in range(rows)]
    )


def _feature(array: Array, row: int) -> tuple[FeatureKind, list[Any]]:
    values = array[row : row + 1].ravel()
    if array.dtype == object:
        return "bytes_list", values.tolist()
    if array.dtype in FLOATS:
        return "float_list", values.astype(np.float32).tolist()
    return "int64_list", values.astype(np.int64).tolist()


def _fitted(name: str, value: Any, spec: TensorSpec) -> Array:
    try:
        array = cast(read_value(value, spec) if isinstance(value, Path) else value, BY_NAME[spec.dtype])
    except InvalidArgument as error:
        raise InvalidArgument(f"--sample does not fit the input {clip(name)}: {error}") from None
    if not spec.fits(array.shape) and spec.fits((1, *array.shape)):
        return array[np.newaxis]
    if not spec.fits(array.shape) or array.size == 0:
        raise InvalidArgument(f"--sample gives {clip(name)} the shape {shape_text(array.shape)}, and it takes {spec}.")
    return array


def _shape(name: str, spec: TensorSpec, rows: int) -> tuple[int, ...]:
    if spec.layout:
        return spec.small_shape(rows)
    if spec.shape is None:
        raise InvalidArgument(f"The input {clip(name)} has no stated shape to make up a test from. Pass --sample FILE.")
    free = _FREE_SIZES.get(len(spec.shape), _FREE_SIZE)
    return tuple(size if size != -1 else free if axis else rows for axis, size in enumerate(spec.shape))


def _values(spec: TensorSpec, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    dtype = BY_NAME[spec.dtype].numpy
    if dtype in FLOATS:
        return np.asarray(random.random(shape), dtype)
    # Integers are often indices into a table, and only 0 and 1 are in every table. Bytes are pixels.
    numbers = np.asarray(random.integers(256 if spec.dtype == "uint8" else 2, size=shape))
    return (
        string_array([b"%d" % number for number in numbers.flat], shape) if dtype.kind == "O" else numbers.astype(dtype)
    )


def _images(spec: TensorSpec, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    files = [io.BytesIO() for _ in np.ndindex(shape)]
    for row, file in enumerate(files):
        blocks = Image.fromarray(random.integers(256, size=(7, 7, 3), dtype=np.uint8))
        blocks.resize((_FREE_SIZES[4],) * 2, Image.Resampling.NEAREST).save(file, "PNG" if row % 2 else "JPEG")
    return string_array([file.getvalue() for file in files], shape)
