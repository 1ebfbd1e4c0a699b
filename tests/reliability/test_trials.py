"""When a graph is first tried in a child process."""

import pytest

from salver.engines.children import free_memory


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
