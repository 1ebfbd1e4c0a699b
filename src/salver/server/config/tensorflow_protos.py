"""Messages that hold TensorFlow's whole ConfigProto, for reading session and platform config files.

That message spans some twenty files and grows with each release, so its definition is taken from the TensorFlow that
will receive it. Importing `config_pb2` would be plainer, but runs all of TensorFlow's Python package: with TensorFlow
2.22 that took 2.6 s of CPU and kept 206 MB, where reading the descriptors out of its generated modules took 0.03 s.
"""

import ast
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar, cast

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from salver.wire.proto.messages import Message
from salver.wire.proto.pool import POOL

_M = TypeVar("_M", bound=Message)
# Our abridged files, and the whole ones that take their place.
_WHOLE = {
    "session.proto": "tensorflow/core/protobuf/config.proto",
    "tensor.proto": "tensorflow/core/framework/tensor.proto",
}


def whole(abridged: type[_M]) -> type[_M]:
    """The same message, with every field of any ConfigProto in it."""
    descriptor = _pool().FindMessageTypeByName(abridged.DESCRIPTOR.full_name)
    return cast(type[_M], message_factory.GetMessageClass(descriptor))


@cache
def _pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    _add(pool, "platform.proto", set())
    return pool


def _add(pool: descriptor_pool.DescriptorPool, name: str, added: set[str]) -> None:
    added.add(name)
    file = descriptor_pb2.FileDescriptorProto.FromString(_descriptor(name))
    file.dependency[:] = [_WHOLE.get(dependency, dependency) for dependency in file.dependency]
    for dependency in file.dependency:
        if dependency not in added:
            _add(pool, dependency, added)
    pool.Add(file)


def _descriptor(name: str) -> bytes:
    if "/" not in name or name.startswith("google/"):
        return POOL.FindFileByName(name).serialized_pb
    spec = find_spec("tensorflow")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'tensorflow'", name="tensorflow")
    module = Path(spec.origin).parent / name.removeprefix("tensorflow/").replace("xla/", "compiler/xla/", 1)
    source = module.with_name(f"{module.stem}_pb2.py").read_bytes()
    constants = (node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
    return max((value for value in constants if isinstance(value, bytes)), key=len)
