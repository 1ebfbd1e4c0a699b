"""Labels and scores, and the `tf.Example` signatures of TF Serving's Classify and Regress calls."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import tensorflow as tf

from salver.errors import InvalidArgument, clip
from salver.exporting.endpoints import Endpoint, Specs, Tensors, describe
from salver.exporting.options import ScoreOptions
from salver.model.heads import EXAMPLES_INPUT
from salver.savedmodel.signatures import CLASSIFY_METHOD, REGRESS_METHOD


def with_labels(endpoint: Endpoint, options: ScoreOptions) -> Endpoint:
    head, score, width = _scorer(endpoint, options)
    if clashes := {"labels", "scores"} & endpoint.outputs.keys() - ({head} & {"scores"}):
        raise InvalidArgument(f"--labels adds an output named {min(clashes)}. Rename the model's own with --outputs.")

    def call(tensors: Tensors) -> Tensors:
        results = endpoint.call(tensors)
        labels, scores = score(results[head])
        return results | {"labels": labels, "scores": scores}

    return replace(endpoint, outputs=endpoint.outputs | _score_specs("labels", width), call=call)


def classifier(endpoint: Endpoint, options: ScoreOptions) -> Endpoint:
    head, score, width = _scorer(endpoint, options)

    def answer(results: Tensors) -> Tensors:
        classes, scores = score(results[head])
        return {"classes": classes, "scores": scores}

    return _on_examples(endpoint, CLASSIFY_METHOD, answer, _score_specs("classes", width))


def regressor(endpoint: Endpoint, options: ScoreOptions) -> Endpoint:
    fitting = [name for name, spec in endpoint.outputs.items() if _columns(spec) == 1]
    # Beside a classifier, --head may well be meant for that one.
    meant_for_scores = (options.classify or options.labels) and options.head not in fitting
    head = _choose(endpoint, fitting, None if meant_for_scores else options.head, "--regress needs one number")

    def answer(results: Tensors) -> Tensors:
        return {"outputs": tf.reshape(tf.cast(results[head], tf.float32), [-1])}

    return _on_examples(endpoint, REGRESS_METHOD, answer, {"outputs": tf.TensorSpec([None])})


def _scorer(endpoint: Endpoint, options: ScoreOptions) -> tuple[str, Callable[[Any], tuple[Any, Any]], int]:
    """The output that holds the scores, a function from it to labels and scores, and how many of them it gives."""
    head = _score_output(endpoint, options)
    columns = _columns(endpoint.outputs[head])
    binary = columns == 1 and len(options.labels) != 1
    count = 2 if binary else columns
    labels = options.labels or tuple(map(str, range(count)))
    if len(labels) != count:
        raise InvalidArgument(
            f"--labels holds {len(labels)} labels, but the output {clip(head)} scores {count} classes. "
            "Write one label a line, in the order of the classes, with no header."
        )
    width = min(options.top_k or count, count)

    def score(output: Any) -> tuple[Any, Any]:
        scores = tf.reshape(tf.cast(output, tf.float32), [-1, columns])
        if options.softmax:
            scores = tf.sigmoid(scores) if columns == 1 else tf.nn.softmax(scores)
        if binary:
            scores = _both_classes(scores, head)
        if options.top_k is None:
            return tf.tile(tf.constant([labels]), [tf.shape(scores)[0], 1]), scores
        scores, best = tf.math.top_k(scores, width)
        return tf.gather(tf.constant(labels), best), scores

    return head, score, width


def _score_output(endpoint: Endpoint, options: ScoreOptions) -> str:
    fitting = [name for name, spec in endpoint.outputs.items() if _columns(spec)]
    if options.head is None:
        fitting = [name for name in fitting if _columns(endpoint.outputs[name]) > 1] or fitting
    flag = "--labels" if options.labels else "--classify"
    return _choose(endpoint, fitting, options.head, f"{flag} needs one row of scores")


def _both_classes(probability: Any, head: str) -> Any:
    """A single column is the probability of the second of two classes."""
    if tf.executing_eagerly() and tf.reduce_any((probability < 0) | (probability > 1)):
        raise InvalidArgument(f"The output {clip(head)} is not a probability. If it is a logit, pass --softmax.")
    return tf.concat([1 - probability, probability], axis=1)


def _columns(spec: Any) -> int:
    """How many floats an output holds for each example; 0 if it is not a row of floats of a fixed length."""
    if not spec.dtype.is_floating or spec.shape.rank not in (1, 2):
        return 0
    return int(spec.shape[1:].num_elements() or 0)


def _choose(endpoint: Endpoint, fitting: list[str], head: str | None, need: str) -> str:
    chosen = fitting if head is None else [name for name in fitting if name == head]
    if len(chosen) != 1:
        fix = f" Choose with --head: {' or '.join(map(clip, fitting))}." if fitting else ""
        raise InvalidArgument(f"{need} for each example, and the model gives {describe(endpoint.outputs)}.{fix}")
    return chosen[0]


def _score_specs(labels_name: str, width: int) -> Specs:
    return {labels_name: tf.TensorSpec([None, width], tf.string), "scores": tf.TensorSpec([None, width])}


def _on_examples(endpoint: Endpoint, method: str, answer: Callable[[Tensors], Tensors], outputs: Specs) -> Endpoint:
    """Each of the model's inputs becomes a required feature of the same name."""
    features = {name: _feature(name, spec) for name, spec in endpoint.inputs.items()}

    def call(tensors: Tensors) -> Tensors:
        parsed = tf.io.parse_example(tensors[EXAMPLES_INPUT], features)
        return answer(
            endpoint.call({name: tf.cast(parsed[name], spec.dtype) for name, spec in endpoint.inputs.items()})
        )

    return replace(
        endpoint, inputs={EXAMPLES_INPUT: tf.TensorSpec([None], tf.string)}, outputs=outputs, call=call, method=method
    )


def _feature(name: str, spec: Any) -> Any:
    if not spec.shape.rank or not spec.shape[1:].is_fully_defined() or spec.dtype.is_complex:
        raise InvalidArgument(
            "--classify and --regress need inputs with a fixed number of plain values for each example, "
            f"and the model takes {describe({name: spec})}."
        )
    stored = tf.string if spec.dtype == tf.string else tf.float32 if spec.dtype.is_floating else tf.int64
    return tf.io.FixedLenFeature(spec.shape[1:], stored)
