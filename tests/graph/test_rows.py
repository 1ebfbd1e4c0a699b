"""The proof that rows are independent, checked against TensorFlow itself."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from salver.engines.settings import EngineSettings
from salver.formats.loaded import open_model
from salver.wire.dtypes import string_array
from salver.wire.proto.examples import serialize_example
from tests.support.modules import floats, noise, save_functions

W, KERNEL = noise(4, 4), noise(2, 2, 1, 3)


def count(x):
    return tf.shape(x)[0]


APART = {
    "dense": lambda x: tf.nn.softmax(tf.nn.relu(tf.nn.bias_add(x @ W, W[0]))),
    "scaled": lambda x: x * 2 + W[:1] - W[0],
    "row_statistics": lambda x: (x - tf.reduce_mean(x, -1, keepdims=True)) / tf.reduce_max(abs(x), 1, keepdims=True),
    "convolution": lambda x: tf.nn.max_pool2d(
        tf.nn.conv2d(tf.reshape(x, [-1, 2, 2, 1]), KERNEL, 1, "SAME"), 2, 2, "VALID"
    ),
    "reshaped_by_count": lambda x: tf.transpose(tf.reshape(x, [count(x), 2, -1]), [0, 2, 1]),
    "attention": lambda x: tf.matmul(x[:, :, None], x[:, None, :]),
    "einsum": lambda x: tf.einsum("ab,bc->ac", x, W),
    "columns": lambda x: tf.concat([x[:, 1:], x[..., :1], tf.gather(x, [2], axis=1)], 1),
    "stacked": lambda x: tf.stack(tf.unstack(x, axis=1)[::-1], -1),
    "top": lambda x: tf.math.top_k(x, 2).indices,
    "looked_up": lambda x: tf.gather(W, tf.argmax(x, 1)),
    "labels_for_each": lambda x: tf.tile([["a", "b"]], [count(x), 1]),
    "padded": lambda x: tf.pad(x, [[0, 0], [1, 2]]),
    "tensordot": lambda x: tf.tensordot(x[:, :, None] * W, W, 1),
    "heads_folded_into_the_batch": lambda x: tf.reshape(
        tf.nn.softmax(tf.reshape(x, [count(x) * 2, 2])), [count(x), -1]
    ),
    "flattened_and_back": lambda x: tf.reshape(tf.reshape(x, [-1, 2]) @ W[:2], [count(x), 8]),
    "broadcast": lambda x: tf.broadcast_to(x[:, None], [count(x), 3, 4]) + tf.broadcast_to(W[0], [count(x), 3, 4]),
    "asserts_on_all": lambda x: (tf.debugging.Assert(tf.reduce_all(x < 50), ["too large"]), x + 1)[1],
    "chosen": lambda x: tf.where(x > 0, x, -1.0),
}
TOGETHER = {
    "rare_switch": lambda x: tf.where(tf.reduce_max(x) > 1e6, 0.0, x),
    "centred": lambda x: x - tf.reduce_mean(x, 0),
    "centred_by_negative_axis": lambda x: x - tf.reduce_mean(x, -2, keepdims=True),
    "divided_by_count": lambda x: x / tf.cast(count(x), tf.float32),
    "wide_as_count": lambda x: tf.tile(x, [1, count(x)]),
    "numbered": lambda x: x + tf.cast(tf.range(count(x)), tf.float32)[:, None],
    "similarities": lambda x: tf.matmul(x, x, transpose_b=True),
    "gram": lambda x: tf.matmul(x, x, transpose_a=True),
    "einsum_over_rows": lambda x: tf.einsum("ab,cb->ac", x, x),
    "running_total": lambda x: tf.cumsum(x),
    "reversed": lambda x: x[::-1],
    "reverse_op": lambda x: tf.reverse(x, [0]),
    "all_but_first": lambda x: x[1:],
    "softmax_over_rows": lambda x: tf.nn.softmax(x[:, 0]),
    "regrouped": lambda x: tf.reshape(x, [-1, 2]),
    "transposed": lambda x: tf.transpose(x),
    "outer": lambda x: x[:, :1] + x[:, 0],
    "fixed_rows": lambda x: x + W,
    "squeezed": lambda x: tf.squeeze(x[:, :1]),
    "rows_padded": lambda x: tf.pad(x, [[1, 0], [0, 0]]),
    "picked_rows": lambda x: tf.gather(x, tf.zeros_like(x[:, 0], tf.int32)),
    "joined": lambda x: tf.concat([x, x], 0),
    "batch_norm_in_training": lambda x: tf.compat.v1.nn.fused_batch_norm(x[:, None, None, :], W[0], W[1])[0],
    "asserts_on_any": lambda x: (tf.debugging.Assert(tf.reduce_any(x > 0), [x]), x + 1)[1],
    "random": lambda x: x + tf.random.uniform([]),
    "seeded_by_position": lambda x: x + tf.random.stateless_uniform(tf.shape(x), [1, 2]),
    "constant": lambda x: tf.constant(W),
    "added_without_broadcast": lambda x: tf.add_n([x, tf.constant(W[:1])]),
    "blocks_left_apart": lambda x: tf.reshape(x, [count(x) * 2, 2]),
    "blocks_across_rows": lambda x: tf.reshape(tf.nn.softmax(tf.reshape(x, [-1, 8])), [count(x), -1]),
    "blocks_along_columns": lambda x: tf.reshape(tf.nn.softmax(tf.reshape(x, [2, count(x) * 2])), [count(x), 4]),
    "blocks_summed": lambda x: x + tf.reduce_sum(tf.reshape(x, [count(x) * 4])),
    "count_picked_second": lambda x: tf.reshape(x, tf.gather(tf.shape(x), [1, 0])),
    "count_from_the_end": lambda x: x * tf.cast(tf.shape(x)[-2], tf.float32),
    "count_squared": lambda x: tf.reshape(tf.fill([count(x) * count(x)], 1.0), [count(x), -1]),
    "chosen_by_all": lambda x: tf.where(tf.reduce_all(x < 50), x, 0.0),
    "asserts_not_all": lambda x: (tf.debugging.Assert(~tf.reduce_all(x < 50), ["too small"]), x + 1)[1],
    "stacked_then_over_rows": lambda x: tf.reduce_all(tf.concat([x[None] > 0, x[None] < 1], 0), 1),
    "unknown_op": lambda x: tf.math.lgamma(x),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    functions = {name: (function, floats(None, 4)) for name, function in (APART | TOGETHER).items()}
    return open_model(save_functions(tmp_path_factory.mktemp("rows"), functions), EngineSettings())


@pytest.mark.parametrize("name", APART)
def test_rows_that_are_proved_apart_are_apart(model, name):
    assert model.traits[name].row_shapes == {"x": (-1, 4)}
    batch = noise(4, 4, seed=1)
    together = model.predict(name, {"x": batch})["output_0"]
    alone = np.concatenate([model.predict(name, {"x": row[None]})["output_0"] for row in batch])
    if together.dtype.kind == "f":
        np.testing.assert_allclose(together, alone, rtol=1e-5, atol=1e-6)
    else:
        np.testing.assert_array_equal(together, alone)


@pytest.mark.parametrize("name", TOGETHER)
def test_nothing_else_is_proved(model, name):
    assert model.traits[name].row_shapes is None


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_a_transformer_as_keras_exports_it_keeps_rows_apart(tmp_path, library):
    layers, ids = library.layers, library.Input((None,), dtype="int32", name="x")
    y = layers.Embedding(50, 8, mask_zero=True)(ids)
    y = layers.LayerNormalization()(layers.Add()([y, layers.MultiHeadAttention(2, 4)(y, y, use_causal_mask=True)]))
    network = library.Model(ids, layers.Dense(2)(layers.GlobalAveragePooling1D()(layers.Dense(8, "gelu")(y))))
    network.export(str(tmp_path))
    model = open_model(tmp_path, EngineSettings())
    assert model.traits["serve"].row_shapes == {"x": (-1, -1)}
    batch = np.int32([[3, 4, 5], [7, 0, 0], [9, 9, 0]])
    alone = np.concatenate([model.predict("serve", {"x": row[None]})["output_0"] for row in batch])
    np.testing.assert_allclose(model.predict("serve", {"x": batch})["output_0"], alone, rtol=1e-5, atol=1e-6)


def densified(examples, padding=-1):
    ids = tf.io.parse_example(examples, {"ids": tf.io.VarLenFeature(tf.int64)})["ids"]
    return tf.raw_ops.SparseToDense(
        sparse_indices=ids.indices,
        output_shape=ids.dense_shape,
        sparse_values=ids.values,
        default_value=np.int64(padding),
    )


def test_only_an_indicator_column_hides_how_far_the_batch_was_padded(tmp_path):
    functions = {
        "indicator": lambda x: tf.reduce_sum(tf.one_hot(densified(x), 3), -2),
        "padded": densified,
        "padding_counts": lambda x: tf.reduce_sum(tf.one_hot(densified(x, padding=0), 3), -2),
        "off_counts": lambda x: tf.reduce_sum(tf.one_hot(densified(x), 3, off_value=0.1), -2),
        "mean": lambda x: tf.reduce_mean(tf.one_hot(densified(x), 3), -2),
        "over_classes": lambda x: tf.reduce_sum(tf.one_hot(densified(x), 3), -1),
    }
    signatures = {name: (function, tf.TensorSpec([None], tf.string, "x")) for name, function in functions.items()}
    model = open_model(save_functions(tmp_path, signatures), EngineSettings())
    assert [name for name, traits in model.traits.items() if traits.row_shapes] == ["indicator"]
    batch = string_array([serialize_example({"ids": ("int64_list", ids)}) for ids in ([], [2], [0, 0, 1])])
    assert model.predict("indicator", {"x": batch})["output_0"].tolist() == [[0, 0, 0], [0, 0, 1], [2, 1, 0]]
    assert model.predict("indicator", {"x": batch[:1]})["output_0"].tolist() == [[0, 0, 0]]
