"""`salver.export`: check the request, then load, wrap, save, verify and publish."""

import os
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from salver.exporting.options import (
    ImageOptions,
    LoadOptions,
    Names,
    Options,
    ScoreOptions,
    StrPath,
    TextOptions,
    local_path,
    parse_names,
    read_labels,
)
from salver.exporting.progress import log, step
from salver.exporting.publishing import check_destination, publish, staging_folder
from salver.exporting.quiet import muted_stderr
from salver.exporting.samples import read_sample
from salver.exporting.sources.detection import HuggingFaceFolder, OnnxFile, examine
from salver.savedmodel.signatures import DEFAULT_SIGNATURE


def export(
    source: Any,
    base_path: StrPath,
    *,
    version: int | None = None,
    signature: str = DEFAULT_SIGNATURE,
    inputs: Names = (),
    outputs: Names = (),
    architecture: StrPath | None = None,
    builder: str | Callable[..., Any] | None = None,
    allow_lambda: bool = False,
    feed: Mapping[str, Any] | None = None,
    image_bytes: bool = False,
    image_size: tuple[int, int] | None = None,
    image_resize: str | None = None,
    image_scale: str | None = None,
    labels: StrPath | Sequence[str] | None = None,
    classify: bool = False,
    regress: bool = False,
    head: str | None = None,
    softmax: bool = False,
    top_k: int | None = None,
    long_text: str | None = None,
    pooling: str | None = None,
    normalize: bool = False,
    sample: Any = None,
    tolerance: float = 1e-4,
) -> Path:
    """Write `source` as a new version under `base_path`, and return that version's folder.

    `source` is a path, a Keras 2 or Keras 3 model, or a `tf.function`. The keywords are the flags of `salver export`.
    `labels` can also be a list, and `sample` an array or a dict. Progress goes to the logger `salver.exporting`.

    The version appears whole, and only once it has given the original's answers; otherwise this raises `SalverError`.
    """
    options = Options(
        signature=signature,
        inputs=parse_names(inputs, "--inputs"),
        outputs=parse_names(outputs, "--outputs"),
        load=LoadOptions(None if architecture is None else local_path(architecture), builder, allow_lambda, feed or {}),
        image=ImageOptions(image_bytes, image_size, image_resize, image_scale),
        score=ScoreOptions(read_labels(labels), classify, regress, head, softmax, top_k),
        text=TextOptions(long_text, pooling, normalize),
        sample=read_sample(sample),
        tolerance=tolerance,
    )
    base = local_path(base_path)
    check_destination(base, version)
    examined = examine(local_path(source) if isinstance(source, str | os.PathLike) else source, options)
    with staging_folder(base) as staged:
        _builder_of(examined)(examined, options, staged, base.resolve().name)
        folder = publish(staged, base, version)
    if "[" in str(base.absolute()):
        log.warning(
            "TF Serving reads the [ in this path as a pattern, and cannot load the model from here. Salver can."
        )
    return folder


def _builder_of(source: Any) -> Callable[[Any, Options, Path, str], None]:
    """Whatever could be refused without a runtime has been, since importing one takes seconds."""
    if isinstance(source, OnnxFile):
        from salver.exporting.onnx_files import build
    elif isinstance(source, HuggingFaceFolder):
        from salver.exporting.huggingface.building import build  # type: ignore[assignment]
    else:
        step("Starting TensorFlow")
        with muted_stderr():
            import_module("tensorflow")
        from salver.exporting.building import build
    return build
