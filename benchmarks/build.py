"""The child that imports TensorFlow: `python -m benchmarks.build NAME PATH` writes one entry of the cache."""

import sys
import tempfile
import zlib
from pathlib import Path

import keras
import tensorflow as tf
from google.protobuf import descriptor_pb2
from google.protobuf.descriptor import FileDescriptor
from tensorflow_serving.apis import classification_pb2, predict_pb2

from benchmarks import store
from benchmarks.networks import NETWORKS
from benchmarks.trained import TRAINED


def write_descriptors(path: Path) -> None:
    files: dict[str, descriptor_pb2.FileDescriptorProto] = {}

    def add(file: FileDescriptor) -> None:
        for dependency in file.dependencies:
            add(dependency)
        files[file.name] = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)

    add(predict_pb2.DESCRIPTOR)
    add(classification_pb2.DESCRIPTOR)
    path.write_bytes(descriptor_pb2.FileDescriptorSet(file=files.values()).SerializeToString())


def write_network(name: str, base_path: Path) -> None:
    network = NETWORKS[name]()
    first = network.model.inputs[0]
    archive = keras.export.ExportArchive()
    archive.track(network.model)
    archive.add_endpoint(
        "serving_default",
        lambda x: network.after(network.model(network.before(x), training=False)),
        input_signature=[network.takes or tf.TensorSpec(first.shape, first.dtype, name="x")],
    )
    archive.write_out(str(base_path / "1"), verbose=False)


def main(name: str, path: Path) -> None:
    # Renamed into place, so that an interrupted build leaves nothing that looks finished.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / name
        keras.utils.set_random_seed(zlib.crc32(name.encode()))
        if name == store.DESCRIPTORS:
            write_descriptors(draft)
        elif name in TRAINED:
            TRAINED[name](draft / "1")
        else:
            write_network(name, draft)
        draft.rename(path)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
