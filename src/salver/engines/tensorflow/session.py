"""A SavedModel in a TensorFlow session, loaded by the same C++ loader as in TF Serving."""

import ctypes
import os
import re
import weakref
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from salver.engines.backend import Threads, require_dtypes
from salver.engines.tensorflow.native import Output, Pointer, api, buffer_of, checked
from salver.engines.tensorflow.tensors import Frame
from salver.errors import InvalidArgument, Unavailable, Unimplemented, clip
from salver.graph.flat import split_name
from salver.savedmodel.links import linked
from salver.wire.dtypes import BY_NUMBER, Array, DType
from salver.wire.proto.messages import GraphDef, OpDef, OpList, RunOptions

_ANY_NUMBER_OF_THREADS = 1_000_000  # TensorFlow's own default


class _Handles:
    """The native session and graph. Each call holds a reference, so they are freed only after the last one."""

    def __init__(self, session: Pointer, graph: Pointer, link: ExitStack) -> None:
        self.session, self.graph = session, graph
        weakref.finalize(self, _free, session, graph, link).atexit = False


def _free(session: Pointer, graph: Pointer, link: ExitStack) -> None:
    tf = api()
    with link, checked() as status:
        tf.CloseSession(session, status)
        tf.DeleteSession(session, status)
        tf.DeleteGraph(graph)


class Session:
    def __init__(self, folder: Path, tags: Collection[str], config: bytes) -> None:
        tf = api()
        options, graph, link = tf.NewSessionOptions(), tf.NewGraph(), ExitStack()
        if re.search(r"[][*?\\]", str(folder.absolute())):  # a graph may read its assets at any time, so the link stays
            folder = link.enter_context(linked(folder))
        c_tags = (ctypes.c_char_p * len(tags))(*(tag.encode() for tag in tags))
        try:
            with checked() as status:
                tf.SetConfig(options, config, len(config), status)
            with checked() as status:
                # An absolute path, or TensorFlow could take it for a URI.
                path = os.fsencode(folder.absolute())
                session = tf.LoadSessionFromSavedModel(options, None, path, c_tags, len(tags), graph, None, status)
        except BaseException:
            tf.DeleteGraph(graph)
            link.close()
            raise
        finally:
            tf.DeleteSessionOptions(options)
        self._handles: _Handles | None = _Handles(session, graph, link)
        self.on_gpu = b"GPU" in self._device_types()

    def handles(self) -> _Handles:
        handles = self._handles
        if handles is None:
            raise Unavailable("The model has been unloaded.")
        return handles

    def close(self) -> None:
        self._handles = None

    def bind(
        self, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str] = (), *, forgets: bool = False
    ) -> "SessionCall":
        echoes = not {*map(split_name, feeds)}.isdisjoint(map(split_name, fetches))
        return (EchoingCall if echoes else SessionCall)(self, feeds, fetches, targets, forgets)

    def extend(self, graph_def: GraphDef, prefix: str, links: Mapping[str, str]) -> None:
        """Add a graph under `prefix/`. `links` maps placeholders in it to the tensors that they stand for."""
        tf, handles = api(), self.handles()
        options = tf.NewImportGraphDefOptions()
        try:
            tf.ImportGraphDefOptionsSetPrefix(options, prefix.encode())
            for placeholder, tensor in links.items():
                tf.ImportGraphDefOptionsAddInputMapping(options, placeholder.encode(), 0, _output(handles, tensor))
            with buffer_of(graph_def.SerializeToString()) as buffer, checked() as status:
                tf.GraphImportGraphDef(handles.graph, buffer, options, status)
        finally:
            tf.DeleteImportGraphDefOptions(options)

    def _device_types(self) -> list[bytes]:
        tf = api()
        with checked() as status:
            devices = tf.SessionListDevices(self.handles().session, status)
            types = [tf.DeviceListType(devices, index, status) for index in range(tf.DeviceListCount(devices))]
            tf.DeleteDeviceList(devices)
        return types


class SessionCall:
    """Feeds and fetches, looked up once. Any number of threads may run it at a time."""

    def __init__(
        self, session: Session, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str], forgets: bool
    ) -> None:
        handles = session.handles()
        self._session, self._forgets = session, forgets
        self._feeds = (Output * len(feeds))(*(_output(handles, name) for name in feeds))
        self._fetches = (Output * len(fetches))(*(_output(handles, name) for name in fetches))
        self._targets = (ctypes.c_void_p * len(targets))(*(_operation(handles, name) for name in targets))
        self.dtypes = [_dtype(output, name) for output, name in zip(self._feeds, feeds, strict=True)]
        self._output_dtypes = [_dtype(output, name) for output, name in zip(self._fetches, fetches, strict=True)]
        self._idle: list[Frame] = []

    def run(self, arrays: Sequence[Array], threads: Threads, timeout: float | None = None) -> list[Array]:
        tf, handles = api(), self._session.handles()
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = Frame(self._feeds, self.dtypes, self._fetches, self._output_dtypes, self._targets, self._forgets)
        try:
            frame.fill(arrays)
            if threads is Threads.POOL:
                with buffer_of(_options(0 if timeout is None else max(1, round(timeout * 1000)))) as options:
                    tf.SessionRun(handles.session, options, *frame.arguments)
                return frame.results()
            options = _on_calling_thread()
            tf.cap_threads(1 if threads is Threads.ONE else _ANY_NUMBER_OF_THREADS)
            tf.flush_denormals(frame.denormal_state)
            try:
                tf.SessionRun(handles.session, options, *frame.arguments)
            finally:  # a signal's handler can raise here
                tf.restore_denormals(frame.denormal_state)
                tf.cap_threads(_ANY_NUMBER_OF_THREADS)
            return frame.results()
        finally:
            frame.clear()
            self._idle.append(frame)
            del handles  # or a traceback would keep the model in memory


class EchoingCall(SessionCall):
    """TensorFlow refuses to fetch a tensor that is fed, as a TF1 signature does that returns its input."""

    def __init__(
        self, session: Session, feeds: Sequence[str], fetches: Sequence[str], targets: Sequence[str], forgets: bool
    ) -> None:
        positions = {split_name(name): position for position, name in enumerate(feeds)}
        self._sources = [positions.get(split_name(name)) for name in fetches]
        computed = [name for name, source in zip(fetches, self._sources, strict=True) if source is None]
        self._computes = bool(computed or targets)
        super().__init__(session, feeds, computed, targets, forgets)

    def run(self, arrays: Sequence[Array], threads: Threads, timeout: float | None = None) -> list[Array]:
        require_dtypes(arrays, self.dtypes)
        computed = iter(super().run(arrays, threads, timeout) if self._computes else ())
        return [next(computed) if source is None else arrays[source].copy() for source in self._sources]


def _options(timeout_in_ms: int = 0, inter_op_thread_pool: int = 0) -> bytes:
    return RunOptions(timeout_in_ms=timeout_in_ms, inter_op_thread_pool=inter_op_thread_pool).SerializeToString()


@cache
def _on_calling_thread() -> Pointer:
    data = _options(inter_op_thread_pool=-1)
    buffer: Pointer = api().NewBufferFromString(data, len(data))
    return buffer


def _operation(handles: _Handles, name: str) -> int:
    operation: int | None = None if "\0" in name else api().GraphOperationByName(handles.graph, name.encode())
    if not operation:
        raise InvalidArgument(
            f"The graph has no tensor {clip(name)!r}, which the signature names."
            if name
            else "The signature has a type of the model's own, which cannot be sent. Export its parts as plain tensors."
        )
    return operation


def _output(handles: _Handles, tensor_name: str) -> Output:
    name, port = split_name(tensor_name)
    operation = _operation(handles, name)
    if port >= api().OperationNumOutputs(operation):
        raise InvalidArgument(f"The graph has no tensor {clip(tensor_name)!r}: its op has fewer outputs.")
    return Output(operation, port)


def _dtype(output: Output, name: str) -> DType:
    dtype = BY_NUMBER.get(api().OperationOutputType(output))
    if dtype is None:
        raise Unimplemented(f"Tensor {clip(name)} is a resource or a variant, which cannot be sent.")
    return dtype


def registered_ops() -> dict[str, OpDef]:
    """Every op that this process can run, by name."""
    buffer = api().GetAllOpList()
    serialized = ctypes.string_at(buffer.contents.data, buffer.contents.length)
    api().DeleteBuffer(buffer)
    return {op.name: op for op in OpList.FromString(serialized).op}
