"""Messages that hold TensorFlow's whole ConfigProto, for reading session and platform config files.

That message spans some twenty files and grows with each release, so its definition is taken from the TensorFlow that
will receive it. Importing TensorFlow takes seconds, so the descriptors are read out of its generated modules instead.
"""

import ast
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from salver.wire.proto.pool import POOL

# Our abridged files, and the whole ones that take their place.
_WHOLE = {
    "session.proto": "tensorflow/core/protobuf/config.proto",
    "tensor.proto": "tensorflow/core/framework/tensor.proto",
}


def whole_message_class(full_name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(full_name))


@cache
def _pool() -> Any:
    pool = descriptor_pool.DescriptorPool()
    _add(pool, "platform.proto", set())
    return pool


def _add(pool: Any, name: str, added: set[str]) -> None:
    added.add(name)
    file = descriptor_pb2.FileDescriptorProto.FromString(_descriptor(name))
    file.dependency[:] = [_WHOLE.get(dependency, dependency) for dependency in file.dependency]
    for dependency in file.dependency:
        if dependency not in added:
            _add(pool, dependency, added)
    pool.Add(file)


def _descriptor(name: str) -> bytes:
    if "/" not in name or name.startswith("google/"):
        serialized: bytes = POOL.FindFileByName(name).serialized_pb
        return serialized
    spec = find_spec("tensorflow")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'tensorflow'", name="tensorflow")
    module = Path(spec.origin).parent / name.removeprefix("tensorflow/").replace("xla/", "compiler/xla/", 1)
    source = module.with_name(f"{module.stem}_pb2.py").read_bytes()
    constants = (node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
    return max((value for value in constants if isinstance(value, bytes)), key=len)
