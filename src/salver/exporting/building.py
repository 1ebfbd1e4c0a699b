"""The steps that need TensorFlow: load, wrap, save and verify."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from salver.errors import Unimplemented, listing
from salver.exporting import heads, samples, saving, verifying
from salver.exporting.agreement import largest_difference
from salver.exporting.endpoints import Endpoint, from_live, plain_specs, renamed
from salver.exporting.failures import blaming
from salver.exporting.images import taking_image_bytes
from salver.exporting.options import CLASSIFY_SIGNATURE, REGRESS_SIGNATURE, Options
from salver.exporting.parts import in_parts
from salver.exporting.progress import log, step
from salver.exporting.samples import Arrays
from salver.exporting.sources.detection import GraphFile, KerasFile
from salver.exporting.sources.keras_files import load_keras_file
from salver.exporting.sources.legacy_imports import keras_2_imports, lambda_imports
from salver.exporting.sources.tf1 import graph_endpoint
from salver.exporting.warmup import write_warmup
from salver.model.heads import EXAMPLES_INPUT
from salver.savedmodel.composites import by_their_names
from salver.savedmodel.signatures import DEFAULT_SIGNATURE, PREDICT_METHOD
from salver.wire.dtypes import FLOATS, Array


def build(source: Any, options: Options, folder: Path, model_name: str) -> None:
    """Fill `folder` with a SavedModel that gives the answers of `source`, or raise."""
    with _loaded(source, options) as model:
        step("Writing the SavedModel")
        model = in_parts(model)
        # A model of a fixed batch size keeps it, though its encoded images no longer show it.
        shapes = (spec.shape for spec in by_their_names(plain_specs(model.inputs)).values())
        fixed_rows = min({shape[0] for shape in shapes if shape} - {-1}, default=None)
        image_inputs = []
        if options.image.wanted:
            model, image_input = taking_image_bytes(model, options.image, _chosen_names(source, options))
            image_inputs = [image_input]
        endpoints = _signatures(model, options)
        functions = saving.trace(endpoints)
        if not image_inputs and saving.decodes_images(functions):
            image_inputs = [name for name, spec in model.inputs.items() if spec.dtype.name == "string"]
        batches = _test_batches(model, options.sample, fixed_rows, image_inputs)
        cases = [{name: _inputs_for(endpoint, batch) for name, endpoint in endpoints.items()} for batch in batches]
        # Saving comes first, so that a model with state starts from the same one on both sides.
        saving.save(functions, endpoints, folder)
        step("Comparing it with the original")
        _verify(folder, endpoints, cases, options)
    if saving.changes_state(functions):
        log.info("No warm-up file was written, since every call changes this model's state.")
    else:
        write_warmup(folder, model_name, {name: (each.method, cases[0][name]) for name, each in endpoints.items()})


@contextmanager
def _loaded(source: Any, options: Options) -> Iterator[Endpoint]:
    if isinstance(source, GraphFile):
        step(f"Reading {source.path.name}")
        with graph_endpoint(source, options) as endpoint:
            yield endpoint
    elif isinstance(source, KerasFile):
        step(f"Reading {source.path.name}" + (f" with Keras {source.keras}" if source.keras else ""))
        with _imports_for(source, options):
            yield renamed(from_live(load_keras_file(source, options.load)), options.inputs, options.outputs)
    else:
        yield renamed(from_live(source), options.inputs, options.outputs)


def _imports_for(file: KerasFile, options: Options) -> AbstractContextManager[None]:
    """These last to the end of the export, since a layer may use an import as late as its last call."""
    if options.load.builder:
        return keras_2_imports() if file.keras == 2 else nullcontext()
    return lambda_imports(file.keras) if options.load.allow_lambda and file.keras else nullcontext()


def _chosen_names(source: Any, options: Options) -> list[str]:
    """The inputs that the user named. For a TF1 graph, a bare name only picks a tensor."""
    return [name for name, old in options.inputs.items() if old or not isinstance(source, GraphFile)]


def _test_batches(model: Endpoint, sample: Any, fixed_rows: int | None, image_inputs: list[str]) -> list[Arrays]:
    """The first becomes the warm-up. One row fits any batching limit; two show that the batch size is still free."""
    specs = by_their_names(plain_specs(model.inputs))
    if sample is not None:
        return [samples.fitted(sample, specs)]
    return [samples.made_up(specs, rows, image_inputs) for rows in ([fixed_rows] if fixed_rows else [1, 2])]


def _signatures(model: Endpoint, options: Options) -> dict[str, Endpoint]:
    score = options.score
    on_examples = {}
    if (score.classify or score.regress) and by_their_names(plain_specs(model.inputs)).keys() != model.inputs.keys():
        raise Unimplemented("--classify and --regress need dense inputs. Call this model with Predict.")
    if score.classify:
        on_examples[CLASSIFY_SIGNATURE] = heads.classifier(model, score)
    if score.regress:
        on_examples[REGRESS_SIGNATURE] = heads.regressor(model, score)
    # As with an Estimator, a Classify or Regress call need not name its signature, unless Predict holds the default.
    default = {DEFAULT_SIGNATURE: next(iter(on_examples.values()))} if on_examples else {}
    return default | on_examples | {options.signature: heads.with_labels(model, score) if score.labels else model}


def _inputs_for(endpoint: Endpoint, batch: Arrays) -> Arrays:
    return batch if endpoint.method == PREDICT_METHOD else {EXAMPLES_INPUT: samples.as_examples(batch)}


def _verify(folder: Path, endpoints: Mapping[str, Endpoint], cases: list[dict[str, Arrays]], options: Options) -> None:
    made_up = options.sample is None
    failure = ("a made-up input", "Pass a real one with --sample FILE.") if made_up else ("the --sample", "")
    difference, answers = 0.0, []
    with verifying.opened(folder) as run_export:
        for name, inputs in (call for case in cases for call in case.items()):
            with blaming(f"The original model fails on {failure[0]}", failure[1]):
                expected = verifying.run_original(endpoints[name], inputs)
            actual = run_export(name, inputs)
            difference = max(difference, largest_difference(expected, actual, options.tolerance))
            answers.append(expected)
    log.info("Verified against the original: the largest difference is %.3g.", difference)
    if broken := sorted({name for answer in answers for name, array in answer.items() if _has_nan(array)}):
        advice = "Check its weights, or pass a real input with --sample FILE." if made_up else "Check its weights."
        log.warning("The original itself gives NaN in %s. %s", listing(broken), advice)
    elif made_up and len(cases) > 1 and _all_alike(answers):
        log.warning("The made-up inputs all got one constant answer, which proves little. Pass --sample FILE.")


def _has_nan(array: Array) -> bool:
    return array.dtype in FLOATS and bool(np.isnan(array).any())


def _all_alike(answers: list[Arrays]) -> bool:
    """Whether each output is a single value throughout, as from a detector that finds nothing."""
    outputs = ([answer[name].ravel() for answer in answers if name in answer] for name in set[str]().union(*answers))
    return all(len(np.unique(np.concatenate(arrays))) <= 1 for arrays in outputs)
