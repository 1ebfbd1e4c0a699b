import pytest

from tests.client.kinds import KINDS
from tests.client.relay import Relay


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def relay(server):
    with Relay(server) as running:
        yield running
