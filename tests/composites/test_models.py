"""Ragged and sparse models, however they were saved, through every way in."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

import salver
from salver.cli.main import main
from salver.errors import InvalidArgument
from tests.support.server import Server

RAGGED, SPARSE = tf.RaggedTensorSpec([None, None]), tf.SparseTensorSpec([None, 4])
X, Y = [[1], [2, 3], []], [[2], [4, 6], []]
DOUBLERS = ["tracked", "untracked", "keras", "tf1", "exported", "sparse", "sparse_tf1", "sparse_exported"]


def doubler(spec):
    return tf.function(lambda x: {"y": x.with_values(2 * x.values)}, input_signature=[spec], autograph=False)


def save_tracked(function, folder):
    module = tf.Module()
    module.function = function
    tf.saved_model.save(module, str(folder), function)


def save_tf1(make_input, folder):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = make_input()
        tf.compat.v1.saved_model.simple_save(session, str(folder), {"x": x}, {"y": x.with_values(2 * x.values)})


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, layers = tmp_path_factory.mktemp("composites"), tf_keras.layers
    save_tracked(doubler(RAGGED), folder / "tracked/1")
    save_tracked(doubler(SPARSE), folder / "sparse/1")
    tf.saved_model.save(tf.Module(), str(folder / "untracked/1"), doubler(RAGGED).get_concrete_function())
    save_tf1(lambda: tf.compat.v1.ragged.placeholder(tf.float32, 1, ()), folder / "tf1/1")
    save_tf1(lambda: tf.compat.v1.sparse_placeholder(tf.float32, [None, None]), folder / "sparse_tf1/1")
    double = tf_keras.Sequential([layers.Input([None], ragged=True, name="x"), layers.Rescaling(2, name="y")])
    double.save(folder / "keras/1")
    salver.export(double, folder / "exported", sample={"x": X})
    salver.export(doubler(SPARSE), folder / "sparse_exported")

    tags, bag = (
        layers.Input([None, None], dtype="string", ragged=True, name="tags"),
        layers.Input([4], sparse=True, name="bag"),
    )
    age = layers.Input([], name="age")
    total = layers.Lambda(lambda each: tf.sparse.reduce_sum(each[0], 1) + each[1], name="total")([bag, age])
    outputs = [layers.Lambda(tf.strings.upper, name="upper")(tags), total]
    tf_keras.Model([tags, bag, age], outputs).save(folder / "listed/1")
    tf_keras.Model({"tags": tags, "bag": bag, "age": age}, outputs).save(folder / "keyed/1")
    return folder


@pytest.fixture(scope="module")
def server(models):
    with Server(models, "--engine=tensorflow", "--enable_batching") as running:
        yield running


@pytest.fixture(scope="module")
def stub(server):
    def predict(model, **inputs):
        tensors = {name: tf.make_tensor_proto(array) for name, array in inputs.items()}
        request = predict_pb2.PredictRequest(model_spec={"name": model}, inputs=tensors)
        reply = prediction_service_pb2_grpc.PredictionServiceStub(server.channel).Predict(request)
        return {name: tf.make_ndarray(tensor).tolist() for name, tensor in reply.outputs.items()}

    return predict


@pytest.mark.parametrize("name", DOUBLERS)
def test_uneven_lists_go_under_the_real_name(server, models, name, capsys):
    assert server.predict(name, instances=X).json() == {"predictions": Y}
    assert server.predict(name, instances=[{"x": row} for row in X]).json() == {"predictions": Y}
    assert server.predict(name, inputs={"x": [[], []]}).json() == {"outputs": [[], []]}
    with salver.Client(server.grpc_address) as grpc, salver.Client(server.url) as rest:
        for model in grpc.model(name), rest.model(name), salver.load(models / name):
            assert list(model.signatures["serving_default"].inputs) == ["x"]
            assert model.predict({"x": X}, outputs="y")["y"].tolist() == Y
            assert model.predict([[]])["y"].tolist() == [[]]
    assert main(["run", str(models / name), f"x={X}"]) == 0
    assert json.loads(capsys.readouterr().out) == {"y": Y}


@pytest.mark.parametrize("name", ["listed", "keyed"])
def test_a_keras_model_of_several_inputs(server, name):
    rows = [{"tags": [["a"], []], "bag": [1, 0, 2], "age": 30}, {"tags": [["b", "c"]], "bag": [], "age": 0.1}]
    expected = [{"total": 33, "upper": [["A"], []]}, {"total": 0.1, "upper": [["B", "C"]]}]
    assert server.predict(name, instances=rows).json() == {"predictions": expected}
    with salver.Client(server.url) as client:
        columns = {key: [row[key] for row in rows] for key in rows[0]}
        assert client.model(name).predict(columns)["upper"].tolist() == [[[b"A"], []], [[b"B", b"C"]]]
    metadata = server.http.get(f"/v2/models/{name}").json()
    assert {"age", "tags.row_splits_1", "bag.indices"} < {each["name"] for each in metadata["inputs"]}


@pytest.mark.parametrize("name", DOUBLERS[:5])
def test_the_official_stubs_send_a_ragged_tensor_in_parts_or_even(stub, name):
    parts = {"x.values": np.float32([1, 2, 3]), "x.row_splits": np.int64([0, 1, 3])}
    assert stub(name, **parts) == {"y.values": [2, 4, 6], "y.row_splits": [0, 1, 3]}
    assert stub(name, x=np.float32([[1], [2]])) == {"y.values": [2, 4], "y.row_splits": [0, 1, 2]}
    with pytest.raises(Exception, match="Input 'x': its row_splits must rise from 0 to 3"):
        stub(name, **parts | {"x.row_splits": np.int64([0, 9])})


@pytest.mark.parametrize("name", DOUBLERS[5:])
def test_a_sparse_tensor_in_parts_keeps_its_places(server, stub, models, name):
    parts = {"x.indices": [[1, 2]], "x.values": np.float32([5]), "x.dense_shape": [2, 4]}
    arrays = {key: np.asarray(value) for key, value in parts.items()}
    assert stub(name, **arrays) == {"y.indices": [[1, 2]], "y.values": [10], "y.dense_shape": [2, 4]}
    assert server.predict(name, inputs=parts | {"x.values": [5]}).json() == {"outputs": [[], [0, 0, 10]]}
    assert salver.load(models / name).predict(tf.SparseTensor(*parts.values()))["y"].tolist() == [[], [0, 0, 10]]


@pytest.mark.parametrize(("name", "values", "splits"), [("keras", "args_0", "args_0_1"), ("tracked", "x", "x_1")])
def test_callers_who_send_the_saved_parts_keep_working(server, stub, models, name, values, splits):
    parts = {values: [1.0, 2.0, 3.0], splits: [0, 1, 3, 3]}
    assert server.predict(name, inputs=parts).json() == {"outputs": Y}
    assert stub(name, **{values: np.float32(parts[values]), splits: np.int64(parts[splits])})["y.values"] == [2, 4, 6]
    assert salver.load(models / name).predict(parts)["y"].tolist() == Y
    stated = server.http.get(f"/v1/models/{name}/metadata").json()["metadata"]["signature_def"]["signature_def"]
    assert stated["serving_default"]["inputs"].keys() == parts.keys()


def test_requests_whose_parts_are_of_one_length_are_never_batched(server):
    requests = [[[x], [x, x]] for x in range(100)]
    with ThreadPoolExecutor(16) as pool:
        replies = pool.map(lambda x: server.predict("tracked", inputs=x).json()["outputs"], requests)
    assert list(replies) == [[[2 * x], [2 * x, 2 * x]] for x in range(100)]


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("keras", [1, 2], "Input 'x': it takes lists nested 2 deep"),
        ("keras", [[1], ["a"]], "Input 'x': JSON Value: \"a\" is not of expected type"),
        ("keras", {"z": [[1]]}, "no input z. It has: x"),
        ("sparse", [[1] * 5], "a list of 5, where the model takes at most 4"),
    ],
)
def test_a_bad_request_is_told_the_real_name(server, name, inputs, message):
    reply = server.predict(name, inputs=inputs)
    assert reply.status_code == 400 and message in reply.json()["error"]


def test_a_bad_list_in_python(models):
    with pytest.raises(InvalidArgument, match="Input 'x': it takes lists nested 2 deep"):
        salver.load(models / "keras").predict([[1], 2])


@pytest.mark.parametrize("name", ["keras", "sparse", "listed"])
def test_the_calls_that_show_prints_work(server, models, name, capsys):
    for place in [str(models / name)], [server.url, name]:
        assert main(["show", *place]) == 0
        table, _, commands = capsys.readouterr().out.partition("# Call it over REST:\n")
        assert ("ragged" in table or "sparse" in table) and not any(
            line.startswith("  input   args") for line in table.split("\n")
        )
        curl, _, python = commands.partition("\n\n# From Python:\n")
        curl = curl.replace("http://localhost:8501", server.url)
        assert "outputs" in json.loads(subprocess.check_output(f"{curl} -s --noproxy '*'", shell=True))
        subprocess.run([sys.executable, "-c", python], check=True)


def test_a_table_of_uneven_lists_is_scored(models, tmp_path):
    (tmp_path / "in.csv").write_text('x\n[1]\n"[2, 3]"\n[]')
    assert main(["score", str(models / "keras"), str(tmp_path / "in.csv"), str(tmp_path / "out.csv")]) == 0
    assert (tmp_path / "out.csv").read_text().split() == ["row,y,error", "1,[2.0],", '2,"[4.0,6.0]",', "3,[],"]
