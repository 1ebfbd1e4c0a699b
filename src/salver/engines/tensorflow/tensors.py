"""The native arguments of a run. Arrays are copied each way, so neither side can outlive the other's memory."""

import ctypes
import math
import struct
import sys
import weakref
from collections.abc import Sequence
from functools import lru_cache
from itertools import repeat

import numpy as np

from salver.engines.tensorflow.native import Output, Pointer, api, buffer_of, checked, status_error
from salver.errors import InvalidArgument, Unimplemented
from salver.wire.dtypes import STRING, Array, DType, shape_text, string_array
from salver.wire.limits import MAX_RANK
from salver.wire.proto.tensors import to_bytes

# All of memory as one buffer: slicing it is much quicker than any ctypes call that makes a view.
_ALL_MEMORY = memoryview((ctypes.c_ubyte * sys.maxsize).from_address(0))
# A TF_TString (ctstring_internal.h). The low two bits of its first byte are 0 when the text follows in place, and
# the other six then hold its length.
_STRING_CELL = np.dtype("V24")
_SHORT, _MAX_PACKED_STRINGS = 22, 2048  # a cell also has its length, and a NUL
_TIMES_FOUR = bytes(4 * size % 256 for size in range(256))
_VIEW = 3  # in those two bits, when the text lies elsewhere and is not the cell's to free
_MAX_LENT_STRINGS = 1 << 14  # joining takes 80 bytes of scratch memory for each
_SURELY_HELD_BYTES, _STRING_OVERHEAD = 1 << 20, 160
_MAX_ELEMENTS = 2**40  # counting every dim but those of 0, which do not keep the others from overflowing
_LARGEST_KEPT_BYTES = 64 << 10


def _memory(address: int, size: int) -> memoryview:
    return _ALL_MEMORY[address : address + size]


def to_native(array: Array, dtype: DType, forgotten: bool = False) -> tuple[Pointer, Array | None]:
    """A new TF_Tensor, for the caller to delete, and a view of its numbers. The array must be of `dtype`.

    `forgotten` promises that no part of it is kept, by the graph or in an output, once it is deleted.
    """
    dims = _packed_dims(array.shape)
    if dtype is STRING:
        if (cells := _short_strings(array)) is not None:
            tensor, address = _allocate(STRING, dims, array.ndim, len(cells))
            ctypes.memmove(address, cells, len(cells))
            return tensor, None
        try:
            lent = forgotten and 0 < array.size <= _MAX_LENT_STRINGS
            return _lent_strings(array, dims) if lent else _owned_strings(array), None
        except TypeError:
            raise InvalidArgument("Every element of a string tensor must be bytes.") from None
    if not array.size:
        return api().AllocateTensor(dtype.number, dims, array.ndim, 0), None
    tensor, address = _allocate(dtype, dims, array.ndim, array.nbytes)
    view = np.ndarray(array.shape, dtype.numpy, _memory(address, array.nbytes))
    view[...] = array
    return tensor, view


def _allocate(dtype: DType, dims: bytes, rank: int, size: int) -> tuple[Pointer, int]:
    """The tensor, and the address of its memory."""
    tf = api()
    tensor = tf.AllocateTensor(dtype.number, dims, rank, size)
    address = tf.TensorData(tensor) if tensor else None
    if address is None:  # which is all that TensorFlow says when it has no memory
        tf.DeleteTensor(tensor)
        raise MemoryError(f"TensorFlow could not allocate {size:,} bytes for an input.")
    return tensor, address


@lru_cache(maxsize=256)
def _packed_dims(shape: tuple[int, ...]) -> bytes:
    if len(shape) > MAX_RANK or math.prod(filter(None, shape)) >= _MAX_ELEMENTS:
        raise InvalidArgument(f"A tensor of shape {shape_text(shape[:MAX_RANK])} is too large, or of too high a rank.")
    return struct.pack(f"{len(shape)}q", *shape)


def _short_strings(array: Array) -> bytes | None:
    """Their cells, if each holds its own text, as names and ids do. A Pascal string is nearly such a cell."""
    if not 0 < array.size <= _MAX_PACKED_STRINGS:
        return None
    elements = array.ravel().tolist()
    try:
        if len(elements[0]) > _SHORT:
            return None
        cells = bytearray(_pascal_strings(len(elements)).pack(*elements))
    except (struct.error, TypeError):
        return None
    sizes = cells[:: _STRING_CELL.itemsize]
    if _SHORT + 1 in sizes:  # which is what any longer one was cut to
        return None
    cells[:: _STRING_CELL.itemsize] = sizes.translate(_TIMES_FOUR)
    return bytes(cells)


@lru_cache(maxsize=64)
def _pascal_strings(count: int) -> struct.Struct:
    return struct.Struct(f"{_STRING_CELL.itemsize}p" * count)


def _lent_strings(array: Array, dims: bytes) -> Pointer:
    """Views of text that follows them in the tensor's own memory. A copy of a view does not copy its text."""
    elements = array.ravel().tolist()
    text = b"\0".join([*elements, b""])  # some ops read up to a NUL
    lengths = np.fromiter(map(len, elements), np.int64, len(elements))
    spans, cell_bytes = lengths + 1, len(elements) * _STRING_CELL.itemsize
    ends = np.add.accumulate(spans)
    if ends[-1] != len(text):  # an array passes for bytes, but its `len` counts rows
        raise TypeError
    tensor, address = _allocate(STRING, dims, array.ndim, cell_bytes + len(text))
    sizes, addresses, owners = np.ndarray((3, len(elements)), np.int64, _memory(address, cell_bytes), order="F")
    sizes[:], addresses[:], owners[:] = lengths * 4 + _VIEW, ends - spans + (address + cell_bytes), 0
    ctypes.memmove(address + cell_bytes, text, len(text))
    return tensor


def _owned_strings(array: Array) -> Pointer:
    """Parsed from a proto, because only then does TensorFlow own the strings and free them."""
    tf, serialized = api(), to_bytes(array)
    if len(serialized) > _SURELY_HELD_BYTES or array.size > _SURELY_HELD_BYTES // _STRING_OVERHEAD:
        # TensorFlow copies each string twice, and aborts if it cannot. This raises MemoryError, and touches no page.
        np.empty(2 * len(serialized) + _STRING_OVERHEAD * array.size, np.uint8)
    tensor: Pointer = tf.AllocateTensor(STRING.number, _packed_dims((0,)), 1, 0)
    try:
        with buffer_of(serialized) as buffer, checked() as status:
            tf.TensorFromProto(buffer, tensor, status)
    except BaseException:
        tf.DeleteTensor(tensor)
        raise
    return tensor


def from_native(tensor: Pointer, dtype: DType) -> Array:
    tf = api()
    shape = [*map(tf.Dim, repeat(tensor), range(tf.NumDims(tensor)))]
    count = math.prod(shape)
    if len(shape) > MAX_RANK:
        raise Unimplemented(f"An output has a rank over {MAX_RANK}, so it cannot be sent.")
    if count == 0:
        if math.prod(filter(None, shape)) >= _MAX_ELEMENTS:
            raise InvalidArgument(f"An output of shape {shape_text(shape)} is too large, though it is empty.")
        return np.empty(shape, dtype.numpy)
    if dtype is STRING:
        return _strings_in(bytes(_memory(tf.TensorData(tensor), count * _STRING_CELL.itemsize)), shape)
    return np.ndarray(shape, dtype.numpy, _memory(tf.TensorData(tensor), count * dtype.numpy.itemsize)).copy()


def _strings_in(raw: bytes, shape: list[int]) -> Array:
    """Labels repeat, often row for row, and each is read once. Equal bytes in a TF_TString are an equal string."""
    rows = shape[0] if shape else 1
    first_row = raw[: len(raw) // rows]
    if rows > 1 and raw == first_row * rows:
        return _strings_in(first_row, [1, *shape[1:]]).repeat(rows, 0)
    cells = np.frombuffer(raw, _STRING_CELL).tolist()
    strings = {cell: _string_in(cell) for cell in set(cells)}
    return string_array(list(map(strings.__getitem__, cells)), shape)


def _string_in(cell: bytes) -> bytes:
    """A long string's cell points to its text. A copy of the cell does too, as long as the tensor lives."""
    if cell[0] & 3:
        return bytes(_memory(api().StringGetDataPointer(cell), api().StringGetSize(cell)))
    return cell[1 : 1 + (cell[0] >> 2)]


class Frame:
    """For one thread at a time: `fill`, run with `arguments`, take the `results`, and always `clear`."""

    def __init__(
        self, feeds: ctypes.Array[Output], dtypes: Sequence[DType], fetches: ctypes.Array[Output],
        output_dtypes: Sequence[DType], targets: ctypes.Array[ctypes.c_void_p], forgets: bool,
    ) -> None:  # fmt: skip
        self._dtypes, self._output_dtypes, self._status = dtypes, output_dtypes, api().NewStatus()
        self._tf, self._forgets = api(), forgets
        self._inputs, self._outputs = (Pointer * len(feeds))(), (Pointer * len(fetches))()
        # Each of these is a live view of its slot.
        self._input_slots, self._output_slots = list(self._inputs), list(self._outputs)
        self.denormal_state = (ctypes.c_char * 16)()  # room for a ScopedFlushDenormal, which is two flags
        self._views: list[Array | None] = [None] * len(feeds)  # of the input tensors that are kept
        self.arguments = (
            *(feeds, self._inputs, len(feeds), fetches, self._outputs, len(fetches), targets, len(targets)),
            *(None, self._status),
        )
        weakref.finalize(self, _free, self._input_slots, self._status).atexit = False

    def fill(self, arrays: Sequence[Array]) -> None:
        for position, array in enumerate(arrays):
            view, slot = self._views[position], self._input_slots[position]
            if array.dtype != self._dtypes[position].numpy:
                raise InvalidArgument(f"Expects arg[{position}] to be {self._dtypes[position].label}")
            # A graph can keep its input, as a variable's value. Then the tensor is shared, and cannot be moved.
            if view is not None and view.shape == array.shape and (moved := self._tf.TensorMaybeMove(slot)):
                slot.value, view[...] = moved, array
            else:
                self._drop(position)
                self._inputs[position], view = to_native(array, self._dtypes[position], self._forgets)
                self._views[position] = view if array.nbytes <= _LARGEST_KEPT_BYTES else None

    def results(self) -> list[Array]:
        if self._tf.GetCode(self._status):
            raise status_error(self._status)
        return list(map(from_native, self._output_slots, self._output_dtypes))

    def clear(self) -> None:
        for slot in self._output_slots:
            self._tf.DeleteTensor(slot)
            slot.value = None
        for position, view in enumerate(self._views):
            if view is None:
                self._drop(position)

    def _drop(self, position: int) -> None:
        slot, self._views[position] = self._input_slots[position], None
        self._tf.DeleteTensor(slot)
        slot.value = None


def _free(tensors: Sequence[ctypes.c_void_p], status: Pointer) -> None:
    for tensor in tensors:
        api().DeleteTensor(tensor)
    api().DeleteStatus(status)
