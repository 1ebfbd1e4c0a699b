"""The client in other people's processes: with no TensorFlow, and beside it."""

import subprocess
import sys
import venv

import pytest

from tests.support.paths import LEGACY, ROOT

CALL = "print(salver.Client(sys.argv[1]).model('mnist_like').predict([0] * 784)['logits'].shape)"
TENSORFLOW = "import tensorflow as tf; from tensorflow_serving.apis import predict_pb2, model_management_pb2"
MIXED = """
model = salver.Client(sys.argv[1]).model("example_heads")
example = tf.train.Example(features={"feature": {"x": {"float_list": {"value": [2]}}}})
print(model.regress([example], context=tf.train.Example(), signature="value"))
request = predict_pb2.PredictRequest()
request.inputs["x"].ParseFromString(salver.make_tensor_proto([1, 2]).SerializeToString())
print(tf.make_ndarray(request.inputs["x"]), salver.make_ndarray(request.inputs["x"]))
"""


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(("address", "library"), [("grpc_address", "grpc"), ("url", "httpx")])
def test_only_the_protocol_in_use_is_imported(server, address, library):
    loaded = "print(*{'grpc', 'httpx', 'tensorflow', 'PIL', 'salver.engines'} & set(sys.modules))"
    program = f"import sys, salver; {CALL}; {loaded}"
    assert output_of(sys.executable, "-c", program, getattr(server, address)) == f"(1, 10)\n{library}\n"


@pytest.mark.slow
@pytest.mark.parametrize("imports", [f"{TENSORFLOW}; import salver", f"import salver; salver.Client; {TENSORFLOW}"])
def test_beside_tensorflow_and_its_serving_api(server, imports):
    program = f"import sys; {imports}\n{MIXED}"
    assert output_of(sys.executable, "-c", program, server.grpc_address) == "[4.]\n[1 2] [1 2]\n"


@pytest.mark.slow
def test_the_base_install_has_no_tensorflow_and_needs_none(server, tmp_path):
    venv.create(tmp_path, with_pip=True)
    python, command = tmp_path / "bin/python", tmp_path / "bin/salver"
    output_of(python, "-m", "pip", "install", "--quiet", ROOT)
    assert "tensorflow" not in output_of(python, "-m", "pip", "freeze").lower()
    for address in server.grpc_address, server.url:
        assert output_of(python, "-c", f"import sys, salver; {CALL}", address) == "(1, 10)\n"
        assert '"y": [1]' in output_of(command, "call", address, "assorted", "[1]", "--signature=echo_int8")
    assert "feature_name1" in output_of(command, "show", LEGACY / "models/estimator_regressor")
    run = subprocess.run([command, "run", LEGACY / "models/mnist_like"], capture_output=True, text=True)
    assert (run.returncode, "salver[server]" in run.stderr, "Traceback" in run.stderr) == (1, True, False)
