"""Our .proto files against the official descriptors, and the shipped descriptor set against its sources."""

import pkgutil
from importlib import import_module

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool

from salver.wire.proto.pool import POOL
from tools.compile_protos import PROTOS, STUBS, compile_protos, stubs

FILES = sorted(path.name for path in PROTOS.glob("*.proto") if path.name not in ("admin.proto", "views.proto"))
# No package on PyPI ships these. The config file tests read real files with them.
UNPUBLISHED = {
    "BatchingParameters", "MonitoringConfig", "PrometheusConfig", "SSLConfig", "SessionBundleConfig",
    "ModelWarmupOptions", "SavedModelBundleSourceAdapterConfig",
    "SavedMetadata", "SavedObject",  # Keras has these in a package of another name
}  # fmt: skip


@pytest.fixture(scope="module")
def official():
    for package in map(import_module, ("tensorflow_serving.apis", "tensorflow_serving.config")):
        for module in pkgutil.iter_modules(package.__path__):
            if module.name.endswith("_pb2"):
                import_module(f"{package.__name__}.{module.name}")
    for name in ("grpc_health.v1.health_pb2", "grpc_reflection.v1alpha.reflection_pb2", "tritonclient.grpc"):
        import_module(name)
    return descriptor_pool.Default()


def official_name(descriptor):
    """Only the older name of reflection is published for Python."""
    return descriptor and descriptor.full_name.replace("grpc.reflection.v1.", "grpc.reflection.v1alpha.")


def shape(field):
    oneof, target = field.containing_oneof, field.message_type or field.enum_type
    return field.number, field.type, field.is_repeated, field.has_presence, oneof and oneof.name, official_name(target)


def with_nested(messages):
    for message in messages:
        yield message
        yield from with_nested(message.nested_types)


def numbers(enum):
    return {value.name: value.number for value in enum.values}


@pytest.mark.parametrize("name", FILES)
def test_a_file_agrees_with_the_official_descriptors(official, name):
    file = POOL.FindFileByName(name)
    messages = [each for each in with_nested(file.message_types_by_name.values()) if each.name not in UNPUBLISHED]
    for message in messages:
        theirs = official.FindMessageTypeByName(official_name(message)).fields_by_name
        ours = {field.name: shape(field) for field in message.fields}
        assert ours == {name: shape(theirs[name]) for name in ours}, message.full_name
    for enum in [*file.enum_types_by_name.values(), *(enum for message in messages for enum in message.enum_types)]:
        assert numbers(enum).items() <= numbers(official.FindEnumTypeByName(enum.full_name)).items()
    for service in file.services_by_name.values():
        for method in service.methods:
            theirs = official.FindServiceByName(official_name(service)).methods_by_name[method.name]
            assert official_name(method.input_type) == theirs.input_type.full_name
            assert official_name(method.output_type) == theirs.output_type.full_name
            assert (method.client_streaming, method.server_streaming) == (
                theirs.client_streaming,
                theirs.server_streaming,
            )


def test_the_model_config_lacks_no_field(official):
    for message in with_nested(POOL.FindFileByName("config.proto").message_types_by_name.values()):
        if message.name not in {*UNPUBLISHED, "FileSystemStoragePathSourceConfig"}:  # that one only holds the policy
            assert set(official.FindMessageTypeByName(message.full_name).fields_by_name) <= set(message.fields_by_name)


def test_the_descriptor_set_is_current(tmp_path):
    def ours(path):
        files = descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file
        return [file for file in files if not file.name.startswith("google/")]

    assert compile_protos(tmp_path / "fresh") == 0
    assert ours(tmp_path / "fresh") == ours(PROTOS / "descriptors.binpb"), "run tools/compile_protos.py"


def test_the_type_stubs_are_those_of_the_definitions():
    assert STUBS.read_text() == stubs(), "run tools/compile_protos.py"
