"""The gRPC port's compression, health service and reflection."""

from queue import SimpleQueue

import grpc
import pytest
from google.protobuf import descriptor_pool, json_format, message_factory
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from tests.server.support import PREDICT, call, echo_request, echoed
from tests.support.server import PATIENCE


@pytest.fixture
def channel(server):
    return server.channel


@pytest.mark.parametrize("compression", list(grpc.Compression))
@pytest.mark.parametrize("size", [500, 1_200_000])
def test_compression_and_messages_beyond_four_megabytes(channel, compression, size):
    values = [1.5] * size
    assert echoed(call(channel, PREDICT, echo_request(values), compression=compression)) == values


def test_an_unknown_method(channel):
    assert (
        call(channel, "/tensorflow.serving.SessionService/SessionRun", echo_request([]))
        is grpc.StatusCode.UNIMPLEMENTED
    )


def test_health(channel):
    health = HealthStub(channel)
    for name in ("", "ModelService", "PredictionService", "tensorflow.serving.PredictionService"):
        assert health.Check(HealthCheckRequest(service=name), timeout=PATIENCE).status == HealthCheckResponse.SERVING
    assert call(channel, "/grpc.health.v1.Health/Check", HealthCheckRequest(service="x")) is grpc.StatusCode.NOT_FOUND
    for name, status in {"": HealthCheckResponse.SERVING, "x": HealthCheckResponse.SERVICE_UNKNOWN}.items():
        watch = health.Watch(HealthCheckRequest(service=name), timeout=PATIENCE)
        assert next(watch).status == status
        watch.cancel()


def test_a_client_can_predict_from_reflection_alone(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    pool = descriptor_pool.DescriptorPool(database)
    services = {name: pool.FindServiceByName(name) for name in database.get_services()}
    assert {"tensorflow.serving.ModelService", "grpc.health.v1.Health"} < services.keys()
    method = services["tensorflow.serving.PredictionService"].methods_by_name["Predict"]
    request_class, reply_class = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
    request = json_format.ParseDict(json_format.MessageToDict(echo_request([2.0])), request_class())
    assert reply_class.FromString(call(channel, PREDICT, request)).outputs["y"].float_val == [2.0]


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_answers_each_question_before_the_next_is_asked(channel, version):
    questions = SimpleQueue()
    info = channel.stream_stream(f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo")
    replies = info(iter(questions.get, None), timeout=PATIENCE)

    def ask(**question):
        questions.put(ServerReflectionRequest(**question).SerializeToString())
        return ServerReflectionResponse.FromString(next(replies))

    assert ask(file_containing_symbol="tensorflow.serving.PredictionService.Predict").HasField(
        "file_descriptor_response"
    )
    assert ask(file_by_filename="absent.proto").error_response.error_code == 5
    assert ask(all_extension_numbers_of_type="tensorflow.TensorProto").HasField("all_extension_numbers_response")
    questions.put(None)
    assert list(replies) == []
