"""What a folder's JSON files say of its task, as transformers and sentence-transformers write them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from salver.errors import DataLoss, InvalidArgument, Unimplemented, clip, listing
from salver.exporting.options import Options, read_file
from salver.exporting.progress import log
from salver.formats.text.config import POOLINGS

_OFFSET_POSITIONS = ("camembert", "mpnet", "roberta", "xlm-roberta")  # theirs begin after the padding's id
_UNSTATED_LENGTH = 10**6  # a tokenizer with no limit states 1e30
_POOLING_FLAGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls", "pooling_mode_max_tokens": "max"}
_WAY_IN = "Serve it from a Python step, as docs/python-steps.md shows."


@dataclass(frozen=True, slots=True)
class Task:
    head: str
    max_tokens: int
    pad_id: int
    labels: tuple[str, ...] = ()  # none for an embedding
    normalizes: bool = False
    lowercases: bool = False  # ahead of the tokenizer


def read_json(path: Path) -> Any:
    """Empty if the file is absent."""
    try:
        return json.loads(read_file(path)) if path.exists() else {}
    except ValueError as error:
        raise DataLoss(f"{path} is not valid JSON ({error}). Download it again.") from None


def task_of(folder: Path, options: Options) -> Task:
    try:
        config, modules = read_json(folder / "config.json"), read_json(folder / "modules.json")
        [architecture, *_] = config.get("architectures") or ["Model"]
        pad_id = int(config.get("pad_token_id") or 0)
        if architecture.endswith("ForSequenceClassification"):
            options.allow_only("a classifier's folder", "labels", "long_text")
            return _classifier(config, options.score.labels, _max_tokens(folder, config), pad_id)
        if modules or (architecture.endswith("Model") and "LMHead" not in architecture):
            options.allow_only("an embedding model's folder", "long_text", "pooling", "normalize")
            return _embedder(folder, modules, options, _max_tokens(folder, config), pad_id)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise InvalidArgument(
            f"{folder} is not a folder as `save_pretrained` writes it. Check its JSON files."
        ) from None
    raise Unimplemented(
        f"{folder} holds a {clip(architecture)}. Export takes text classifiers and sentence embeddings. {_WAY_IN}"
    )


def _max_tokens(folder: Path, config: dict[str, Any]) -> int:
    positions = config.get("max_position_embeddings")
    if positions and config.get("model_type") in _OFFSET_POSITIONS:
        positions -= config.get("pad_token_id", 1) + 1
    own = read_json(folder / "sentence_bert_config.json").get("max_seq_length")
    stated = [own or read_json(folder / "tokenizer_config.json").get("model_max_length"), positions]
    if not (limits := [int(each) for each in stated if each and 0 < each < _UNSTATED_LENGTH]):
        raise Unimplemented(
            f"{folder} states no length of text. If it takes text, set model_max_length in tokenizer_config.json. "
            f"If not: {_WAY_IN}"
        )
    return min(limits)


def _classifier(config: dict[str, Any], given: tuple[str, ...], max_tokens: int, pad_id: int) -> Task:
    named = {int(index): str(label) for index, label in config.get("id2label", {}).items()}
    own = tuple(named.get(index, f"LABEL_{index}") for index in range(len(named) or config.get("num_labels", 2)))
    if given and len(given) != len(own):
        raise InvalidArgument(f"--labels has {len(given)} labels, and the model has {len(own)} classes.")
    # As transformers' own pipeline chooses.
    heads = {"regression": "raw", "multi_label_classification": "sigmoid"}
    head = heads.get(config.get("problem_type", ""), "sigmoid" if len(own) == 1 else "softmax")
    return Task(head, max_tokens, pad_id, given or own)


def _embedder(folder: Path, modules: list[dict[str, str]], options: Options, max_tokens: int, pad_id: int) -> Task:
    paths = {module["type"].rpartition(".")[2]: module["path"] for module in modules}
    if others := paths.keys() - {"Transformer", "Pooling", "Normalize"}:
        raise Unimplemented(f"{folder} has a {listing(others)} module, which export does not convert. {_WAY_IN}")
    if read_json(folder / "config_sentence_transformers.json").get("default_prompt_name"):
        raise Unimplemented(f"{folder} puts a prompt before each text, which export does not do. {_WAY_IN}")
    pooling = options.text.pooling or (_pooling(folder / paths["Pooling"]) if "Pooling" in paths else None)
    if pooling is None:
        log.warning("The folder does not say how to pool, so tokens are averaged. See --pooling and --normalize.")
    lowercases = bool(read_json(folder / "sentence_bert_config.json").get("do_lower_case"))
    return Task(pooling or "mean", max_tokens, pad_id, (), options.text.normalize or "Normalize" in paths, lowercases)


def _pooling(folder: Path) -> str:
    config = read_json(folder / "config.json")
    flags = [_POOLING_FLAGS.get(key, key) for key, on in config.items() if key.startswith("pooling_mode_") and on]
    modes = config.get("pooling_mode") or flags
    match [modes] if isinstance(modes, str) else modes:
        case [str(mode)] if mode in POOLINGS:
            return mode
        case []:
            raise InvalidArgument(f"{folder / 'config.json'} is missing or empty. Download it, or pass --pooling.")
        case found:
            raise Unimplemented(f"{folder} pools by {listing(found)}, and export knows {listing(POOLINGS)}. {_WAY_IN}")
