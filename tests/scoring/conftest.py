import json

import pytest

from salver.cli.main import main
from tests.support.tiny_models import FLOAT, constant, op, placeholder, signature, write_model, write_scaler


@pytest.fixture(scope="session")
def doubler(tmp_path_factory):
    """`y = 2x`, on one number a row."""
    return write_scaler(tmp_path_factory.mktemp("doubler") / "1", 2)


@pytest.fixture(scope="session")
def squarer(tmp_path_factory):
    """`y = x * x`, on 2 by 2 numbers a row."""
    nodes = [placeholder("x", (-1, 2, 2)), op("y", "Square", "x", T=FLOAT)]
    return write_model(tmp_path_factory.mktemp("squarer") / "1", nodes, {"only": signature(shape=(-1, 2, 2))})


@pytest.fixture(scope="session")
def centrer(tmp_path_factory):
    """`y = x - mean(x)`, where the mean is over the batch."""
    nodes = [placeholder("x"), constant("axis", 0), op("mean", "Mean", "x", "axis", T=FLOAT, Tidx={"type": 9})]
    return write_model(tmp_path_factory.mktemp("centrer") / "1", [*nodes, op("y", "Sub", "x", "mean", T=FLOAT)])


class Command:
    """`salver score`, in a folder of its own."""

    def __init__(self, folder, capsys):
        self.folder, self._capsys, self.said = folder, capsys, ""

    def file(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def run(self, *arguments):
        status = main(["score", *map(str, arguments)])
        self.said = self._capsys.readouterr().err
        return status

    def rows(self, model, source, *flags):
        assert self.run(model, source, "out.jsonl", "--overwrite", "--max_failures=100%", *flags) == 0, self.said
        return [json.loads(line) for line in (self.folder / "out.jsonl").read_bytes().splitlines()]

    def refusal(self, model, source, *flags, output="out.jsonl"):
        """The message. A refused run leaves nothing behind."""
        before = set(self.folder.rglob("*"))
        assert self.run(model, source, output, *flags) == 1
        assert set(self.folder.rglob("*")) == before
        return self.said


@pytest.fixture
def score(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(tmp_path, capsys)
