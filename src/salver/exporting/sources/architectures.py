"""What the JSON of a Keras architecture says, read without Keras."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from salver.errors import InvalidArgument
from salver.exporting.options import read_file


def read_architecture(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(read_file(path))
        if isinstance(config, str):  # from `json.dump(model.to_json(), file)`, which many tutorials teach
            config = json.loads(config)
    except ValueError as error:
        raise InvalidArgument(f"{path} is not JSON ({error}). Write it with `model.to_json()`.") from None
    if not isinstance(config, dict) or not {"class_name", "config"} <= config.keys():
        raise InvalidArgument(f"{path} is not a Keras architecture. Write it with `model.to_json()`.")
    return config


def foreign_layers(config: Any) -> set[str]:
    """The classes of the model and its layers, less those that the file says are part of Keras. Old files never say."""
    lists = (item["layers"] for _, item in _objects(config) if isinstance(item.get("layers"), list))
    return {
        str(layer.get("class_name"))
        for layer in (config, *chain.from_iterable(lists))
        if isinstance(layer, dict) and not str(layer.get("module")).startswith(("keras.", "tf_keras."))
    }


def lambda_layers(config: Any) -> set[str]:
    """The names of the layers that carry Python code."""
    return {
        layer
        for layer, item in _objects(config)
        for key, value in item.items()
        # Keras 2 marks bytecode with keys such as `function_type`, in Lambda layers and in RNN cell wrappers.
        if (key == "class_name" or key.endswith("_type")) and value in ("Lambda", "__lambda__", "lambda")
    }


def _objects(config: Any, layer: str = "unnamed") -> Iterator[tuple[str, dict[str, Any]]]:
    """Every dict in an architecture, however deeply nested, with the name of the layer that it belongs to."""
    if isinstance(config, dict):
        if isinstance(config.get("config"), dict):
            layer = str(config["config"].get("name", layer))
        yield layer, config
        config = list(config.values())
    if isinstance(config, list):
        for item in config:
            yield from _objects(item, layer)
