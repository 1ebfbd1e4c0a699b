"""A dense core to OpenVINO's own format, with its rewrites and its checks."""

import errno
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from salver.engines.openvino.checks import MODERATE, checks_for
from salver.engines.openvino.library import openvino, runtime
from salver.engines.openvino.ops import Check
from salver.engines.openvino.ranges import FLOOR
from salver.engines.openvino.rewrites import keep_divisions_exact, rewrite
from salver.engines.openvino.runtime import INPUT_RANGES, MARGINS
from salver.graph.dense_core import DenseCore
from salver.graph.writing import core_graph_def
from salver.wire.dtypes import Array
from salver.wire.proto.messages import VersionDef


def convert(
    core: DenseCore, constants: Sequence[Array], samples: Sequence[Array], versions: VersionDef, target: Path
) -> None:
    """Writes `target`, and a `.bin` beside it. `samples` are values of the core's inputs."""
    checks, frozen = checks_for(core, constants), target.with_suffix(".frozen.pb")
    with_checked = replace(core, outputs=[*core.outputs, *(tensor for tensor, _ in checks.inner)])
    try:
        frozen.write_bytes(core_graph_def(with_checked, constants, samples, versions).SerializeToString())
        _require_room(frozen)
        model = runtime().read_model(frozen)
        model = _with_margins(model, len(core.outputs), [check for _, check in checks.inner])
        rewrite(model)
        keep_divisions_exact(model)
        # Done here, or each compiled copy would hold weights of its own with the normalizations folded in.
        openvino()._offline_transformations.apply_moc_transformations(model, cf=True)
        model.set_rt_info(orjson.dumps([each and tuple(each) for each in checks.inputs]).decode(), INPUT_RANGES)
        openvino().save_model(model, target, compress_to_fp16=False)
    finally:
        frozen.unlink(missing_ok=True)


def _require_room(frozen: Path) -> None:
    """OpenVINO reports a full disk as it does a model that it cannot convert, and that verdict would be cached."""
    if shutil.disk_usage(frozen).free < 2 * frozen.stat().st_size + (1 << 20):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(frozen.parent))


def _with_margins(model: Any, outputs: int, checks: Sequence[Check]) -> Any:
    """The checked tensors follow the outputs. They make way for one vector, which is negative or NaN if one fails."""
    ops = openvino().opset13
    by_name = {result.get_friendly_name(): result.input_value(0) for result in model.get_results()}
    tensors = [by_name[f"output_{number}:0"] for number in range(outputs + len(checks))]
    margins = [_margin(ops, tensor, check) for tensor, check in zip(tensors[outputs:], checks, strict=True)]
    results = [ops.result(tensor) for tensor in tensors[:outputs]]
    if margins:
        results.append(ops.result(ops.concat([ops.reshape(each, [1], False) for each in margins], 0)))
        results[-1].output(0).set_names({MARGINS})
    return openvino().Model(results, model.get_parameters())


def _margin(ops: Any, tensor: Any, check: Check) -> Any:
    while tensor.get_node().get_type_name() == "Transpose":  # back to TensorFlow's layout, which no check needs
        tensor = tensor.get_node().input_value(0)
    axes = np.arange(tensor.get_partial_shape().rank.get_length())
    if check is Check.MODERATE:  # by a sum, since a maximum can drop a NaN
        return ops.subtract(np.float32(MODERATE), ops.reduce_l2(tensor, axes))
    return ops.subtract(ops.reduce_min(ops.abs(tensor) if check is Check.NONZERO else tensor, axes), np.float32(FLOOR))
