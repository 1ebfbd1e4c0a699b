"""Where Salver keeps what it can make or fetch again."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    """It may not exist yet, and may not be writable."""
    return Path(os.environ.get("SALVER_CACHE_DIR") or user_cache_path("salver")).absolute()
