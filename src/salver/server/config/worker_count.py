"""`--workers=auto`: as many processes as the models can use and the memory can hold."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from salver.errors import SalverError
from salver.graph.flat import FlatGraph, GraphIndex
from salver.graph.op_kinds import HEAVY
from salver.graph.traits import traits_of
from salver.log import log
from salver.savedmodel.reader import read_meta_graph
from salver.savedmodel.signatures import flat_signatures
from salver.savedmodel.versions import versions_in
from salver.system.cpu import usable_cpus
from salver.system.memory import system_memory
from salver.wire.proto.messages import ModelServerConfig

_FEW_LAYERS = 16  # matrix products and convolutions. With more, the event loop is not what limits a model
_CORES_FOR_A_DEEP_MODEL = 4
_OWN_BYTES, _COPIES_OF_A_MODEL = 512 << 20, 6  # with two engines, and two versions during a swap


class ModelNeeds(NamedTuple):
    """The defaults are for a model that cannot be read before it loads."""

    size: int = 0
    shallow: bool = False
    may_change_state: bool = True


def auto_workers(config: ModelServerConfig, tags: Sequence[str]) -> int:
    count, reason = workers_for(list(_needs(config, tags)), usable_cpus(), system_memory().total)
    log.info("--workers=auto chose %d, %s.", count, reason)
    return count


def workers_for(models: Sequence[ModelNeeds], cpus: int, memory: int) -> tuple[int, str]:
    if any(model.may_change_state for model in models):
        return 1, "since a model changes its own state, or could not be read to rule that out"
    if not any(model.shallow for model in models):
        return 1, "since one process can keep every core busy with these models"
    by_cores = cpus if all(model.shallow for model in models) else cpus // _CORES_FOR_A_DEEP_MODEL
    by_memory = memory // (_OWN_BYTES + _COPIES_OF_A_MODEL * sum(model.size for model in models))
    return max(1, min(by_cores, by_memory)), "for want of memory" if by_memory < by_cores else f"for {cpus} cores"


def _needs(config: ModelServerConfig, tags: Sequence[str]) -> Iterator[ModelNeeds]:
    for model in config.model_config_list.config:
        needs, base = ModelNeeds(), Path(model.base_path)
        with suppress(SalverError, OSError, ValueError):
            versions = versions_in(base)
            needs = _needs_of(versions[max(versions)] if versions else base, tags)
        yield needs


def _needs_of(folder: Path, tags: Sequence[str]) -> ModelNeeds:
    meta_graph = read_meta_graph(folder, tags)
    index, signatures = GraphIndex(meta_graph), flat_signatures(meta_graph.signature_def).values()
    layers = max(sum(node.op in HEAVY for node in FlatGraph(index, each).with_nested()) for each in signatures)
    size = sum(path.stat().st_size for path in folder.rglob("*"))
    return ModelNeeds(size, layers <= _FEW_LAYERS, any(traits_of(index, each).writes_state for each in signatures))
