"""Cutting out a signature's dense core, and converting it for an engine."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from salver.autotune.accelerated.split_run import SplitRun
from salver.autotune.verdict import Layout
from salver.engines.backend import Threads
from salver.engines.engine import Engine
from salver.engines.plan import Plan, Tensors
from salver.engines.tensorflow.session import Session
from salver.graph.dense_core import CoreFinder, DenseCore
from salver.graph.flat import FlatGraph, Tensor
from salver.graph.tail import tail_of
from salver.graph.writing import FlatCopy, core_graph_def, fuse_as_tensorflow_does
from salver.wire.dtypes import Array, describe
from salver.wire.proto.messages import VersionDef


class Ineligible(Exception):
    """The challenger cannot take part, for this reason."""


def convert_signature(
    engine: Engine, session: Session, graph: FlatGraph, plan: Plan, sample: Tensors, stem: Path
) -> Layout:
    """Adds the flat copy of the graph to the session. It is saved as `stem.pb`, beside the engine's files."""
    fuse_as_tensorflow_does(graph)
    core = CoreFinder(graph, engine.admitted_ops()).find()
    if core is None:
        raise Ineligible("its matrix products are in a loop, or are not of float32")
    prefix = f"salver_{stem.name}"
    copy, tail = FlatCopy(graph, prefix), tail_of(graph, core)

    def names(tensors: Iterable[Tensor]) -> list[str]:
        return [copy.tensor_name(tensor) for tensor in tensors]

    layout = Layout(
        "", prefix, copy.links,
        feeds={alias: copy.tensor_name(tensor) for alias, tensor in graph.feeds.items()},
        fetches={alias: copy.tensor_name(tensor) for alias, tensor in graph.fetches.items()},
        effects=[copy.node_name(node) for node in graph.effects],
        core_inputs=names(core.inputs), core_outputs=names(core.outputs), sizes=names(core.sizes),
        counts=copy.add_sizes(core.witnesses()), tail_inputs=names(tail.inputs),
        scores=names(tail.scores), decided=tail.decided,
    )  # fmt: skip
    session.extend(copy.graph_def, prefix, copy.links)
    constants = session.bind([], names(core.constants)).run([], Threads.POOL)
    split = SplitRun(session, layout, plan)
    core_inputs = split.core_inputs(split.before(sample, Threads.POOL))
    files = stem.with_name(_digest(core, constants, core_inputs, copy.graph_def.versions))
    if not any(stem.parent.glob(f"{files.name}.*")):
        engine.convert(core, constants, core_inputs, copy.graph_def.versions, files)
    stem.with_suffix(".pb").write_bytes(copy.graph_def.SerializeToString(deterministic=True))
    return replace(layout, core=files.name)


def _digest(core: DenseCore, constants: Sequence[Array], samples: Sequence[Array], versions: VersionDef) -> str:
    """Of the frozen core. Each constant's own digest stands in for it, which spares a copy of the weights."""
    stand_ins = [
        np.frombuffer(describe(each).encode() + hashlib.sha256(np.ascontiguousarray(each).data).digest(), np.uint8)
        for each in constants
    ]
    frozen = core_graph_def(core, stand_ins, samples, versions)
    return hashlib.sha256(frozen.SerializeToString(deterministic=True)).hexdigest()[:32]
