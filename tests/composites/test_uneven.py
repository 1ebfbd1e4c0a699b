import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from salver.errors import InvalidArgument, TooLarge
from salver.wire.uneven import Ragged, from_dense, from_sparse, split_lists


@st.composite
def nested(draw):
    lists, depth = st.lists(st.integers(1, 9), max_size=3), draw(st.integers(1, 3))
    for _ in range(depth):
        lists = st.lists(lists, max_size=3)
    return draw(lists), depth


@given(nested())
def test_the_parts_are_tensorflows_and_give_the_lists_back(case):
    lists, depth = case
    values, splits = split_lists(lists, depth)
    (ragged := Ragged(np.int64(values), splits)).check()
    theirs = tf.RaggedTensor.from_nested_row_splits(ragged.values, splits)
    assert theirs.to_list() == ragged.rows() == lists
    indices, dense_shape = ragged.sparse([-1] * (depth + 1))
    sparse = theirs.to_sparse()
    assert (indices.tolist(), dense_shape.tolist()) == (
        sparse.indices.numpy().tolist(),
        sparse.dense_shape.numpy().tolist(),
    )
    assert from_sparse(indices, ragged.values, dense_shape).values.tolist() == values
    assert from_dense(dense := theirs.to_tensor().numpy(), depth).rows() == dense.tolist()


def test_a_sparse_value_keeps_its_place():
    assert from_sparse(np.int64([[2, 1], [0, 2]]), np.int64([7, 8]), np.int64([4, 9])).rows() == [
        [0, 0, 8],
        [],
        [0, 7],
        [],
    ]


@pytest.mark.parametrize("splits", [[], [1, 3], [0, 2], [0, 4, 3], [[0, 3]]])
def test_splits_that_do_not_fit_are_refused(splits):
    with pytest.raises(InvalidArgument, match="rise from 0 to 3"):
        Ragged(np.zeros(3), [np.int64(splits)]).check()


def test_a_few_numbers_cannot_ask_for_vast_lists():
    with pytest.raises(TooLarge):
        from_sparse(np.int64([[0, 2**40]]), np.int64([1]), np.int64([1, 2**41]))
    with pytest.raises(TooLarge):
        from_dense(np.empty((2**40, 0)), 1)
