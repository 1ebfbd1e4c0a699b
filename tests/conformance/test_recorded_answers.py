import pytest

from tests.support.conformance import cases, check_grpc, check_rest

REST, GRPC = cases("rest"), cases("grpc")


@pytest.mark.parametrize("name", REST)
def test_rest(server, name):
    check_rest(server.http, REST[name])


@pytest.mark.parametrize("name", GRPC)
def test_grpc(server, name):
    check_grpc(server.channel, GRPC[name])
