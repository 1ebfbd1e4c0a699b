import os
import shutil
import signal

import pytest
from hypothesis import settings

from tests.support.paths import CONFORMANCE, LEGACY, UPSTREAM
from tests.support.server import Server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # as in a server. An imported TensorFlow would go by the CPU
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["NO_GCE_CHECK"] = "true"


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    folders = {
        "SALVER_CACHE_DIR": tmp_path_factory.mktemp("cache"),
        "SALVER_STATE_DIR": tmp_path_factory.mktemp("state"),
    }
    os.environ.update({variable: str(folder) for variable, folder in folders.items()})
    return folders.values()


@pytest.fixture(scope="session", autouse=True)
def default_signals_in_children():
    """Under nohup or `&` these are ignored, which children inherit. A handler they do not."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def forgotten_state(private_folders):
    """Tests share models and their names, so one's holds and admin changes would reach the next."""
    yield
    for folder in private_folders:
        for kind in ("holds", "edits"):
            shutil.rmtree(folder / kind, ignore_errors=True)


@pytest.fixture(scope="session")
def all_models(tmp_path_factory):
    """A folder of every stored SavedModel's base path, each under its own name."""
    folder = tmp_path_factory.mktemp("models")
    upstream = (path for path in UPSTREAM.glob("models/saved_model_*") if "tflite" not in path.name)
    for path in (*CONFORMANCE.glob("models/*"), *LEGACY.glob("models/*"), *upstream):
        (folder / path.name).symlink_to(path)
    return folder


@pytest.fixture(scope="session")
def server(all_models):
    """One server for every test that leaves it as it found it."""
    with Server(all_models) as running:
        yield running
