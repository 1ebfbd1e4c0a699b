import pytest

from benchmarks.ray_cluster import two_nodes


@pytest.fixture(scope="module")
def cluster():
    with two_nodes() as running:
        yield running
