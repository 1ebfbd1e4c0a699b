import math
from decimal import Decimal

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

from salver.errors import InvalidArgument
from salver.model.casting import cast
from salver.wire.dtypes import BY_NAME, DTYPES, STRING

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
EDGES = st.sampled_from(
    [sign * 2**power + step for sign in (1, -1) for power in (7, 53, 63, 64) for step in (-1, 0, 1)]
)
NUMBERS = st.one_of(EDGES, EDGES.map(float), st.integers(-3, 3), st.floats(), st.booleans())
ANYTHING = st.recursive(
    st.one_of(NUMBERS, st.none(), st.text(max_size=2), st.binary(max_size=2), st.complex_numbers(), st.integers()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=1), inner, max_size=1),
    max_leaves=6,
)


def fits(number, dtype):
    return math.isfinite(number) and number == int(number) and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max


def check_exact_or_refused(value, numbers, dtype):
    if all(fits(number, dtype) for number in numbers):
        array = cast(value, BY_NAME[dtype])
        assert (array.dtype, array.ravel().tolist()) == (dtype, numbers)
    else:
        with pytest.raises(InvalidArgument):
            cast(value, BY_NAME[dtype])


@given(st.lists(NUMBERS, max_size=3), st.sampled_from(INTEGERS))
def test_a_list_becomes_integers_exactly_or_not_at_all(numbers, dtype):
    check_exact_or_refused(numbers, numbers, dtype)


@given(
    arrays(st.sampled_from([*INTEGERS, "bool", "float16", "float32", ">f8"]), array_shapes(min_dims=0, min_side=0)),
    st.sampled_from(INTEGERS),
)
def test_an_array_becomes_integers_exactly_or_not_at_all(array, dtype):
    check_exact_or_refused(array, array.ravel().tolist(), dtype)


@given(st.floats())
def test_a_float_is_rounded_but_never_overflows(number):
    if math.isfinite(number) and abs(number) >= 65520:
        with pytest.raises(InvalidArgument, match="too large"):
            cast(number, BY_NAME["float16"])
    else:
        assert_array_equal(cast(number, BY_NAME["float16"]), np.float16(number), strict=True)


@given(ANYTHING, st.sampled_from(DTYPES))
def test_any_value_is_cast_or_refused(value, dtype):
    try:
        array = cast(value, dtype)
    except InvalidArgument as error:
        assert len(str(error)) < 200
    else:
        assert array.dtype == dtype.numpy


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        ([2**63 + 1, 1], "uint64", [2**63 + 1, 1]),
        ([2**53 + 1, 1.0], "int64", [2**53 + 1, 1]),
        (np.array([2**53 + 1], object), "int64", [2**53 + 1]),
        ([0, 1.0], "bool", [False, True]),
        (np.array([1.5], ml_dtypes.bfloat16), "float64", [1.5]),
        (np.array([Decimal("0.5"), 2], object), "float32", [0.5, 2]),
        ([2 + 0j], "int8", [2]),
        ([-8, 7], "int4", [-8, 7]),
        ([-3], "qint8", [(-3,)]),
        (["é", b"a\x00"], "string", [b"\xc3\xa9", b"a\x00"]),
        (np.array([["a"], ["b"]]), "string", [[b"a"], [b"b"]]),
    ],
)
def test_casts_that_lose_nothing(value, dtype, expected):
    assert cast(value, BY_NAME[dtype]).tolist() == expected


@pytest.mark.parametrize(
    ("value", "dtype", "phrase"),
    [
        ([[1, 2], [3]], "float32", "rows differ in length"),
        ([["a"], "b"], "string", "rows differ in length"),
        ([1, None], "float32", "None is not a number"),
        (["1"], "int32", "'1' is not a number"),
        ([1, "a"], "int32", "'a' is not a number"),
        ([1], "string", "text or bytes, and 1 is neither"),
        ([2], "bool", "from 0 to 1, and 2"),
        ([1j], "float32", "imaginary part"),
        (np.array(["2020-01-01"], "datetime64[ns]"), "int64", "not a number"),
        (10**400, "float64", "does not fit"),
        ("\ud800", "string", "not valid Unicode"),
    ],
)
def test_refusals_quote_the_value(value, dtype, phrase):
    with pytest.raises(InvalidArgument, match=phrase):
        cast(value, BY_NAME[dtype])


def test_an_array_of_the_right_dtype_is_not_copied():
    array = np.zeros(3, np.float32)
    assert cast(array, BY_NAME["float32"]) is array
    assert cast([], STRING).shape == (0,)
