import psutil
import pytest
import tensorflow as tf

from salver.server.config.worker_count import ModelNeeds, auto_workers, workers_for
from salver.system.cpu import usable_cpus
from salver.wire.proto.messages import ModelServerConfig
from tests.support.modules import floats, save_functions
from tests.support.paths import LEGACY
from tests.support.server import Server

GIB = 1 << 30
SMALL, DEEP = ModelNeeds(1 << 20, True, False), ModelNeeds(100 << 20, False, False)


@pytest.mark.parametrize(
    ("models", "cpus", "memory", "count"),
    [
        ([SMALL], 16, 64 * GIB, 16),
        ([SMALL], 16, 2 * GIB, 3),
        ([SMALL], 16, GIB // 4, 1),
        ([SMALL, DEEP], 16, 64 * GIB, 4),
        ([SMALL, DEEP], 2, 64 * GIB, 1),
        ([DEEP], 16, 64 * GIB, 1),
        ([SMALL, ModelNeeds()], 16, 64 * GIB, 1),
        ([], 16, 64 * GIB, 1),
    ],
)
def test_the_count_follows_the_cores_the_memory_and_the_models(models, cpus, memory, count):
    assert workers_for(models, cpus, memory)[0] == count


def test_a_model_with_state_or_in_a_bucket_gets_one_worker(tmp_path):
    total = tf.Variable(0.0)
    save_functions(tmp_path / "1", {"add": (total.assign_add, floats())}, total=total)
    for path in str(tmp_path), "s3://bucket/model":
        assert auto_workers(ModelServerConfig(model_config_list={"config": [{"base_path": path}]}), ["serve"]) == 1


def test_a_small_model_gets_a_worker_for_each_core():
    with Server(LEGACY / "models/mnist_like", "--workers=Auto") as server:
        count = workers_for([SMALL], usable_cpus(), psutil.virtual_memory().total)[0]
        assert f"--workers=auto chose {count}," in server.log
        assert server.predict("mnist_like", instances=[[0] * 784]).status_code == 200
