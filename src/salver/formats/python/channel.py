"""Messages between a server and a step's process, each with some tensors.

Large arrays are written once, to memory that the other side then maps. That memory is new for each message, so an
array that is kept never changes under its keeper.
"""

import mmap
import os
import pickle
import select
import socket
import struct
import tempfile
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

import numpy as np

from salver.wire.dtypes import BY_NAME, BY_NUMPY, Array, string_array

_LENGTH = struct.Struct("Q")
_LARGE_BYTES, _READ_BYTES, _ALIGNMENT = 64 << 10, 64 << 10, 64


class Message(NamedTuple):
    kind: str
    details: tuple[Any, ...]  # of built-in types and Salver's own, so that no module of a step reaches the server
    tensors: dict[str, Array]


class Channel:
    """For one conversation at a time, in which the sides take turns. Raises OSError once the other has gone."""

    def __init__(self, end: socket.socket) -> None:
        self._socket, self._readable = end, select.poll()
        self._readable.register(end, select.POLLIN)

    def send(self, kind: str, *details: Any, tensors: Mapping[str, Array] | None = None) -> None:
        shared: IO[bytes] | None = None
        entries: list[tuple[str, str, tuple[int, ...], Any]] = []
        try:
            for name, array in (tensors or {}).items():
                if array.dtype.hasobject:
                    content: Any = array.ravel().tolist()
                elif array.nbytes < _LARGE_BYTES:
                    content = bytearray(array.tobytes())
                else:
                    shared = shared or _shared_file()
                    content = shared.seek(-(-shared.tell() // _ALIGNMENT) * _ALIGNMENT)
                    shared.write(array.ravel().view(np.uint8).data)
                entries.append((name, BY_NUMPY[array.dtype].name, array.shape, content))
            body = pickle.dumps((kind, details, entries), pickle.HIGHEST_PROTOCOL)
            if shared is None and len(body) < _LARGE_BYTES:
                return self._socket.sendall(_LENGTH.pack(len(body)) + body)
            if shared is not None:
                shared.flush()
            socket.send_fds(self._socket, [_LENGTH.pack(len(body))], [shared.fileno()] if shared else [])
            return self._socket.sendall(body)
        finally:
            if shared is not None:
                shared.close()

    def receive(self, timeout: float | None = None) -> Message:
        """Raises TimeoutError only if nothing has begun to arrive, so it may then be asked again."""
        if timeout is not None and not self._readable.poll(1000 * timeout):
            raise TimeoutError
        start, descriptors, _, _ = socket.recv_fds(self._socket, _READ_BYTES, 1)
        shared: mmap.mmap | None = None
        for descriptor in descriptors:
            with os.fdopen(descriptor, "rb") as file:
                shared = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        kind, details, entries = pickle.loads(self._whole(start))
        return Message(kind, details, {name: _array(shared, *entry) for name, *entry in entries})

    def _whole(self, start: bytes) -> memoryview:
        if len(start) < _LENGTH.size:
            raise ConnectionResetError
        body, (length,) = memoryview(start)[_LENGTH.size :], _LENGTH.unpack_from(start)
        if (filled := len(body)) == length:
            return body
        whole = memoryview(bytearray(length))
        whole[:filled] = body
        while filled < length:
            if not (count := self._socket.recv_into(whole[filled:])):
                raise ConnectionResetError
            filled += count
        return whole

    def close(self) -> None:
        self._socket.close()


def _shared_file() -> IO[bytes]:
    return (
        os.fdopen(os.memfd_create("salver-tensors"), "wb") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()
    )


def _array(shared: mmap.mmap | None, dtype: str, shape: tuple[int, ...], content: Any) -> Array:
    if isinstance(content, list):
        return string_array(content, shape)
    buffer, offset = (shared, content) if isinstance(content, int) else (content, 0)
    return np.ndarray(shape, BY_NAME[dtype].numpy, buffer, offset)
