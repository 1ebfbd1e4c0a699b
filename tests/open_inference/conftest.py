import pytest

from salver.wire.dtypes import BY_NAME
from salver.wire.open_inference.tensors import DTYPE_OF
from tests.support.server import Server
from tests.support.tiny_models import (
    FLOAT,
    dims,
    endless_loop,
    op,
    placeholder,
    signature,
    write_model,
    write_scaler,
)

TOKEN = "dummy-token"
CONFIG = """model_config_list {{
  config {{ name: "echo" base_path: "{0}/echo" model_platform: "tensorflow" }}
  config {{ name: "heads" base_path: "{0}/heads" model_platform: "tensorflow" }}
  config {{ name: "lone" base_path: "{0}/lone" model_platform: "tensorflow" }}
  config {{ name: "a b:c" base_path: "{0}/lone" model_platform: "tensorflow" }}
  config {{
    name: "scale" base_path: "{0}/scale" model_platform: "tensorflow"
    model_version_policy {{ all {{}} }} version_labels {{ key: "stable" value: 1 }}
  }}
}}"""


def write_echo(folder):
    """A signature for each datatype that gives `x` back as `y`. serving_default does so for two tensors."""
    nodes, signatures = [], {}
    for name, dtype in (DTYPE_OF | {"complex": BY_NAME["complex64"]}).items():
        kind = {"type": dtype.number}
        nodes += [op(f"{name}_in", "Placeholder", dtype=kind), op(f"{name}_out", "Identity", f"{name}_in", T=kind)]
        x, y = (
            {"name": f"{name}_{end}:0", "dtype": dtype.number, "tensor_shape": dims((-1, 2))} for end in ("in", "out")
        )
        signatures[name] = {"inputs": {"x": x}, "outputs": {"y": y}}
    numbers, text = signatures["FP32"], signatures["BYTES"]
    signatures["serving_default"] = {
        "inputs": {"numbers": numbers["inputs"]["x"], "text": text["inputs"]["x"]},
        "outputs": {"same_numbers": numbers["outputs"]["y"], "same_text": text["outputs"]["y"]},
    }
    nodes.append(op("as_complex", "Cast", "FP32_in", SrcT=FLOAT, DstT={"type": 8}))
    signatures["to_complex"] = {"inputs": numbers["inputs"], "outputs": {"y": {"name": "as_complex:0", "dtype": 8}}}
    write_model(folder, nodes, signatures)


@pytest.fixture(scope="session")
def v2_config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("open_inference")
    write_echo(folder / "echo/1")
    write_scaler(folder / "scale/1", 10)
    write_scaler(folder / "scale/2", 20)
    (folder / "scale/3").mkdir()
    (folder / "scale/3/saved_model.pb").write_bytes(b"not a model")
    nodes = [placeholder("x"), op("negated", "Neg", "x", T=FLOAT), op("squared", "Square", "x", T=FLOAT)]
    write_model(folder / "lone/1", nodes, {"negate": signature("negated")})
    heads = {"negate": signature("negated"), "square": signature("squared"), "endless": signature("never")}
    write_model(folder / "heads/1", [*nodes, *endless_loop("never")], heads)
    (folder / "models.config").write_text(CONFIG.format(folder))
    return f"--model_config_file={folder}/models.config", "--max_num_load_retries=0"


@pytest.fixture(scope="session")
def v2(v2_config):
    with Server(*v2_config) as running:
        yield running


@pytest.fixture(scope="session")
def guarded_v2(v2_config):
    """With a token and small limits."""
    limits = [f"--max_{kind}_bytes=3000000" for kind in ("request", "inflated", "filled")]
    with Server(*v2_config, *limits, env={"SALVER_AUTH_TOKEN": TOKEN}) as running:
        running.bearer = {"authorization": f"Bearer {TOKEN}"}
        yield running
