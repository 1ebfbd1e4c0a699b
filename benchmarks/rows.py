"""What is measured: a row for each model, a cell for each protocol and load."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

from benchmarks import samples
from benchmarks.messages import Classify, Predict, Query

Protocol = Literal["grpc", "rest"]
Group = Literal["tiny", "large", "extra", "trained"]
PROTOCOLS: tuple[Protocol, ...] = ("grpc", "rest")


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    group: Group
    clients: int  # in the loaded cells
    seconds: float  # of one measurement
    query: Callable[[int], Query]  # from a seed
    ranked: bool = False  # the outputs are sorted by score, so rounding may swap neighbours
    variety: int = 1  # how many different requests are sent in turn


@dataclass(frozen=True)
class Cell:
    name: str
    title: str
    protocol: Protocol
    loaded: bool


def _predict(sample: Callable[[int], samples.Tensor]) -> Callable[[int], Query]:
    return lambda seed: Predict({"x": sample(seed)})


def _classify(seed: int) -> Query:
    return Classify(*samples.examples(seed))


ROWS = {
    row.name: row
    for row in (
        Row("double", "y = 2x on 3 floats", "tiny", 16, 1, _predict(lambda seed: samples.floats(seed, 1, 3))),
        Row("mlp", "MLP 784-256-10", "tiny", 16, 1, _predict(lambda seed: samples.floats(seed, 1, 784))),
        Row("cnn", "CNN 28x28", "tiny", 16, 1, _predict(lambda seed: samples.floats(seed, 1, 28, 28, 1))),
        Row("transformer", "Transformer 4 x 256", "large", 4, 1.5, _predict(samples.tokens)),
        Row("mobilenet", "MobileNetV2", "large", 4, 1.5, _predict(samples.pixels)),
        Row("resnet", "ResNet-50", "large", 4, 2, _predict(samples.pixels)),
        Row("estimator", "Estimator, 100 examples", "extra", 16, 1, _classify),
        Row("jpeg", "MobileNetV2 on JPEG bytes", "extra", 4, 1.5, _predict(samples.jpeg)),
        Row(
            "retinanet",
            "RetinaNet 320x320",
            "extra",
            4,
            3,
            _predict(lambda seed: samples.pixels(seed, 320)),
            ranked=True,
        ),
        Row(
            "distilbert",
            "DistilBERT SST-2, mixed lengths",
            "trained",
            8,
            2,
            lambda seed: Predict(samples.sentence(seed)),
            variety=48,
        ),
        Row("photos", "ResNet-50 on JPEG bytes", "trained", 4, 2, _predict(samples.jpeg)),
        Row("recommender", "Recommender, 50 items", "trained", 16, 1, lambda seed: Predict(samples.shortlist(seed))),
    )
}

ROW_SETS = {
    "main": [row.name for row in ROWS.values() if row.group in ("tiny", "large")],
    "all": list(ROWS),
    **{group: [row.name for row in ROWS.values() if row.group == group] for group in get_args(Group)},
}

CELLS = {
    cell.name: cell
    for cell in (
        Cell("grpc-1", "gRPC, 1 client", "grpc", loaded=False),
        Cell("grpc-loaded", "gRPC, loaded", "grpc", loaded=True),
        Cell("rest-1", "REST, 1 client", "rest", loaded=False),
        Cell("rest-loaded", "REST, loaded", "rest", loaded=True),
    )
}
