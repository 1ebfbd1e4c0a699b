"""The definitions of the protobuf messages, in a private pool so that TensorFlow's own can share the process.

The price is that our messages do not pickle, and the official classes' `CopyFrom` refuses them. Cross those borders as
bytes.
"""

from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool

POOL = descriptor_pool.DescriptorPool()
FULL_NAMES: dict[str, str] = {}  # by the name that `messages` gives each class
_RENAMED = {"inference.ModelConfig": "InferenceModelConfig"}  # TF Serving has a ModelConfig too

_DESCRIPTORS = Path(__file__).parent / "definitions" / "descriptors.binpb"
for _file in descriptor_pb2.FileDescriptorSet.FromString(_DESCRIPTORS.read_bytes()).file:
    POOL.Add(_file)
    for _message in _file.message_type:
        _name = f"{_file.package}.{_message.name}"
        FULL_NAMES[_RENAMED.get(_name, _message.name)] = _name
