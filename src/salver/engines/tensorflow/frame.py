"""The native arguments of one TF_SessionRun, kept from one run to the next."""

import ctypes
import weakref
from collections.abc import Sequence

from salver.engines.tensorflow.native import Output, Pointer, api, status_error
from salver.engines.tensorflow.tensors import from_native, to_native
from salver.errors import InvalidArgument
from salver.wire.dtypes import Array, DType

_LARGEST_KEPT_BYTES = 64 << 10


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
