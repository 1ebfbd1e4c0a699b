"""Writing a text version, and comparing it with the original."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from salver.engines.settings import EngineSettings
from salver.errors import FailedPrecondition, InvalidArgument
from salver.exporting import samples
from salver.exporting.agreement import largest_difference
from salver.exporting.failures import blaming
from salver.exporting.huggingface.folder import Task, task_of
from salver.exporting.huggingface.originals import Original, original_in
from salver.exporting.options import Options
from salver.exporting.progress import log, step
from salver.exporting.sources.detection import HuggingFaceFolder
from salver.exporting.warmup import write_warmup
from salver.formats.text.config import TextConfig
from salver.formats.text.format import NETWORK_FILE, TOKENIZER_FILE
from salver.formats.text.model import finished, text_model
from salver.savedmodel.signatures import PREDICT_METHOD
from salver.savedmodel.specs import TensorSpec
from salver.wire.dtypes import Array, shape_text, string_array

# Of lengths so close that they share a run, and so show whether padding is harmless.
_TEXTS = ("Good.", "The film was not good.", "A naïve Café, 42 times!", "it was the best of all that we saw")


def build(source: HuggingFaceFolder, options: Options, folder: Path, model_name: str) -> None:
    step(f"Reading {source.path.absolute().name}")
    task = task_of(source.path, options)
    original = original_in(source.path, task)
    _prepare(original.tokenizer, task).save(str(folder / TOKENIZER_FILE))
    original.write_network(folder / NETWORK_FILE)
    step("Comparing it with the original")
    given = [] if options.sample is None else _sample_texts(options.sample)
    texts = [*given, *_TEXTS, "word " * task.max_tokens]
    with blaming("The original model fails on a text"):
        outputs = [original.run(text) for text in texts]
    config = _verified(folder, _config(task, original, outputs[0], options), texts, outputs, options.tolerance)
    replace(config, truncates=options.text.long_text == "truncate").write(folder)
    warmup = string_array([_TEXTS[1].encode()])
    write_warmup(folder, model_name, {options.signature: (PREDICT_METHOD, {"text": warmup})})
    if options.text.long_text == "truncate":
        log.info("A text is cut after %d tokens.", task.max_tokens)
    else:
        log.info("A text of over %d tokens is refused. To cut it instead, pass --long_text truncate.", task.max_tokens)


def _prepare(tokenizer: Any, task: Task) -> Any:
    from tokenizers import normalizers

    tokenizer.no_padding()
    tokenizer.enable_truncation(task.max_tokens)
    if task.lowercases:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [tokenizer.normalizer])])
    return tokenizer


def _sample_texts(sample: Any) -> list[str]:
    texts = samples.fitted(sample, {"text": TensorSpec("text", "string", (-1,))})["text"]
    with blaming("--sample must hold texts, in UTF-8"):
        return [text.decode() for text in texts]


def _config(task: Task, original: Original, output: Array, options: Options) -> TextConfig:
    if output.ndim != (2 if task.labels else 3) or (task.labels and output.shape[1] != len(task.labels)):
        wanted = f"{len(task.labels)} scores" if task.labels else "a vector for each token"
        raise InvalidArgument(
            f"By config.json the network gives {wanted}, and for one text its {original.output} is "
            f"{shape_text(output.shape)}. Put the files of one model in the folder."
        )
    return TextConfig(
        original.output, task.head, output.shape[-1], task.max_tokens, truncates=True, pad_id=task.pad_id,
        labels=task.labels, normalizes=task.normalizes, signature=options.signature,
    )  # fmt: skip


def _verified(folder: Path, config: TextConfig, texts: list[str], outputs: list[Array], tolerance: float) -> TextConfig:
    """The config under which the export, given all the texts at once, answers as the original does each alone."""
    name = "scores" if config.labels else "embedding"
    expected = np.concatenate([finished(config, output, np.ones(output.shape[:2], np.int64)) for output in outputs])

    def difference(config: TextConfig) -> float:
        actual = text_model(folder, config, EngineSettings()).answer([text.encode() for text in texts])
        return largest_difference({name: expected}, {name: actual}, tolerance)

    try:
        largest = difference(config)
    except (FailedPrecondition, InvalidArgument):
        largest = difference(config := replace(config, pads=False))
        log.warning("This network's answers change when texts share a run, so each will run alone.")
    log.info("Verified against the original: the largest difference is %.3g.", largest)
    return config
