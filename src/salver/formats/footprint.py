"""How much memory a version takes once it is loaded. It is reckoned from its files, so it is known beforehand."""

from pathlib import Path

from salver.engines.settings import EngineSettings
from salver.formats.table import format_of, is_litter


def footprint(folder: Path, settings: EngineSettings) -> int:
    files = (path for path in folder.rglob("*") if path.is_file())
    sizes = {path.relative_to(folder): path.stat().st_size for path in files}
    counted = {name.as_posix(): size for name, size in sizes.items() if not any(map(is_litter, name.parts))}
    return format_of(folder, settings).memory_for(counted, settings)
