"""TensorFlow's C API, loaded from its wheel without importing its Python package.

The C API kills the process on a bad argument, so callers validate first.
"""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from salver.errors import SalverError, error_for


class Output(ctypes.Structure):
    """TF_Output: one port of one op."""

    _fields_ = (("operation", c_void_p), ("index", c_int))


class Buffer(ctypes.Structure):
    """TF_Buffer."""

    _fields_ = (("data", c_void_p), ("length", c_size_t), ("deallocator", c_void_p))


class Pointer(c_void_p):
    """As a result type, this stays an object that can be passed on as it is, where `c_void_p` would become an int."""


_P = c_void_p
# Name: (result, *arguments). These return at once, and keep the GIL: getting it back would cost more than the call.
# Those that every run calls list no arguments, as converting them would cost more than a small graph takes to run.
# They must be given Pointers, ctypes arrays, bytes and ints of 32 bits.
_BRIEF: dict[str, tuple[Any, ...]] = {
    "TF_AllocateTensor": (Pointer, c_int, c_char_p, c_int, c_size_t),
    "TF_DeleteBuffer": (None, _P),
    "TF_DeleteDeviceList": (None, _P),
    "TF_DeleteImportGraphDefOptions": (None, _P),
    "TF_DeleteSessionOptions": (None, _P),
    "TF_DeleteStatus": (None, _P),
    "TF_DeleteTensor": (None,),
    "TF_DeviceListCount": (c_int, _P),
    "TF_DeviceListType": (c_char_p, _P, c_int, _P),
    "TF_Dim": (c_int64,),
    "TF_GetCode": (c_int,),
    "TF_ImportGraphDefOptionsAddInputMapping": (None, _P, c_char_p, c_int, Output),
    "TF_ImportGraphDefOptionsSetPrefix": (None, _P, c_char_p),
    "TF_Message": (c_char_p, _P),
    "TF_NewBufferFromString": (Pointer, c_char_p, c_size_t),
    "TF_NewGraph": (Pointer,),
    "TF_NewImportGraphDefOptions": (Pointer,),
    "TF_NewSessionOptions": (Pointer,),
    "TF_NewStatus": (Pointer,),
    "TF_NumDims": (c_int,),
    "TF_OperationNumOutputs": (c_int, _P),
    "TF_OperationOutputType": (c_int, Output),
    "TF_SetConfig": (None, _P, c_char_p, c_size_t, _P),
    "TF_StringGetDataPointer": (_P, _P),
    "TF_StringGetSize": (c_size_t, _P),
    "TF_TensorData": (_P,),
    "TF_TensorFromProto": (None, _P, _P, _P),
    "TF_TensorMaybeMove": (_P,),
    "TF_Version": (c_char_p,),
}
_LENGTHY: dict[str, tuple[Any, ...]] = {
    "TF_CloseSession": (None, _P, _P),
    "TF_DeleteGraph": (None, _P),
    "TF_DeleteSession": (None, _P, _P),
    "TF_GetAllOpList": (POINTER(Buffer),),
    "TF_GraphImportGraphDef": (None, _P, _P, _P, _P),
    "TF_GraphOperationByName": (_P, _P, c_char_p),
    "TF_LoadLibrary": (_P, c_char_p, _P),
    "TF_LoadSessionFromSavedModel": (Pointer, _P, _P, c_char_p, _P, c_int, _P, _P, _P),
    "TF_SessionListDevices": (_P, _P, _P),
    "TF_SessionRun": (None,),
}
# tensorflow::SetPerThreadMaxParallelism(int), from work_sharder.h. It caps the intra-op threads of the calling
# thread's runs, which the C API can fix only for a whole process.
_CAP_THREADS = "_ZN10tensorflow26SetPerThreadMaxParallelismEi"
# The constructor and the destructor of tsl::port::ScopedFlushDenormal, from denormal.h. TensorFlow's own threads
# flush denormals to zero, and a run on any other thread must do so too, to give the same answers.
_FLUSH_DENORMALS = "_ZN3tsl4port19ScopedFlushDenormalC1Ev"
_RESTORE_DENORMALS = "_ZN3tsl4port31ScopedRestoreFlushDenormalStateD1Ev"
_MAX_MESSAGE_CHARS = 2000


def _library_path() -> str:
    spec = find_spec("tensorflow")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'tensorflow'", name="tensorflow")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    name = "libtensorflow_cc.2.dylib" if sys.platform == "darwin" else "libtensorflow_cc.so.2"
    return str(Path(spec.origin).with_name(name))


def library_loader() -> Callable[[], object]:
    """It may be called on any thread. ctypes would hold the GIL, and bind all of the library's 380,000 functions."""
    return partial(ctypes.CDLL(None).dlopen, os.fsencode(_library_path()), os.RTLD_LAZY)


@cache
def api() -> SimpleNamespace:
    """The functions above, by their names without `TF_`, and those of the C++ symbols."""
    library_loader()()
    path = _library_path()
    releasing, holding = ctypes.CDLL(path), ctypes.PyDLL(path)
    functions = SimpleNamespace(
        cap_threads=holding[_CAP_THREADS],
        flush_denormals=holding[_FLUSH_DENORMALS],
        restore_denormals=holding[_RESTORE_DENORMALS],
    )
    for function in vars(functions).values():
        function.restype = None
    for library, table in ((holding, _BRIEF), (releasing, _LENGTHY)):
        for symbol, (result, *arguments) in table.items():
            function = library[symbol]
            function.restype = result
            if arguments:
                function.argtypes = arguments
            setattr(functions, symbol.removeprefix("TF_"), function)
    return functions


def status_error(status: Pointer) -> SalverError:
    """What a failed TF_Status says. An op's message can quote its whole input, so it is cut."""
    text = api().Message(status).decode(errors="backslashreplace")
    return error_for(api().GetCode(status), text if len(text) <= _MAX_MESSAGE_CHARS else f"{text[:300]}...")


@contextmanager
def checked() -> Iterator[Pointer]:
    """A TF_Status to pass to one call. Its error is raised at the end of the block."""
    tf = api()
    status = tf.NewStatus()
    try:
        yield status
        if tf.GetCode(status):
            raise status_error(status)
    finally:
        tf.DeleteStatus(status)


@contextmanager
def buffer_of(data: bytes) -> Iterator[Pointer]:
    """A TF_Buffer that lends `data` to calls that only read it. TensorFlow's own copies it, or dies trying."""
    buffer = Buffer(ctypes.cast(c_char_p(data), c_void_p).value, len(data), None)
    yield Pointer(ctypes.addressof(buffer))
