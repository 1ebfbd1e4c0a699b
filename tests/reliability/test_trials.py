"""When a graph is first tried in a child process."""

import pytest

from salver.engines.children import Ending, free_memory
from salver.engines.loaded import open_model
from salver.engines.settings import EngineSettings
from salver.engines.trial import require_trials, waive_trials
from salver.errors import SalverError
from tests.support.tiny_models import FLOAT, op, placeholder, write_model


def test_only_a_graph_that_is_new_to_a_process_with_callers_is_tried(tmp_path, monkeypatch):
    tried = []

    def child(module, job, environment):
        tried.append(job[0].name)
        return Ending(1, "")

    def load(name, graph, operation="Neg"):
        nodes = [placeholder("x"), op("y", operation, "x", T=FLOAT), op(f"graph_{graph}", "NoOp")]
        open_model(write_model(tmp_path / name, nodes), EngineSettings()).close()

    monkeypatch.setattr("salver.engines.trial.run_child", child)
    load("at start-up", graph=1)
    require_trials(server := object())
    try:
        load("retrained", graph=1)
        load("new", graph=2)
        for name in ("unloadable", "still unloadable"):
            with pytest.raises(SalverError, match="not registered"):
                load(name, graph=3, operation="NoSuchOp")
    finally:
        waive_trials(server)
    load("after the server", graph=4)
    assert tried == ["new", "unloadable", "still unloadable"]


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "5000", "memory.current": "4900", "memory.stat": "active_file 50\ninactive_file 3000"},
        {
            "memory/memory.limit_in_bytes": "5000",
            "memory/memory.usage_in_bytes": "4900",
            "memory/memory.stat": "inactive_file 7\ntotal_inactive_file 3000",
        },
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_a_container_that_is_full_of_cached_files_still_has_room(tmp_path, files):
    (tmp_path / "memory").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(f"{content}\n")
    assert free_memory(tmp_path) == 3100
