"""Interval arithmetic: the range of an op's results, from the ranges of its inputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from salver.graph.flat import Node
from salver.wire.dtypes import Array

FLOOR = 1e-30  # a divisor or a root's operand must be this far from 0, where TensorFlow alone flushes denormals
_OVERFLOW = 2.0**128 - 2.0**103  # the least number that float32 rounds to infinity
_MAX_TERMS = 2.0**31  # in a sum whose length the request sets


class Range(NamedTuple):
    low: float
    high: float

    @classmethod
    def within(cls, peak: float) -> Self:
        return cls(-peak, peak)

    @classmethod
    def of(cls, values: object) -> Self:
        """A NaN among the values makes both ends NaN."""
        array = np.asarray(values)
        return cls(float(array.min()), float(array.max())) if array.size else cls(0.0, 0.0)

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    @property
    def finite(self) -> bool:
        return self.low > -_OVERFLOW and self.high < _OVERFLOW


ANY = Range.within(math.inf)


@dataclass(frozen=True, slots=True)
class Operand:
    range: Range
    value: Array | None = None  # of a constant
    _gains: dict[tuple[int, ...], float] = field(default_factory=dict)

    @property
    def least_magnitude(self) -> float:
        if self.value is None:
            return max(self.range.low, -self.range.high, 0.0)
        return float(abs(self.value).min(initial=math.inf))

    def gain(self, axes: tuple[int, ...]) -> float:
        """The most that a sum of products with it, over these axes, can multiply the other factor's peak by."""
        if self.value is None:
            return self.range.peak * _MAX_TERMS
        if axes not in self._gains:
            self._gains[axes] = float(abs(self.value).sum(axes, np.float64).max(initial=0))
        return self._gains[axes]


Rule: TypeAlias = Callable[..., Range]  # takes the node, and an Operand for each of its inputs


def fixed(low: float, high: float) -> Rule:
    return lambda *_: Range(low, high)


def copied(inputs: slice = slice(1), also: tuple[float, ...] = ()) -> Rule:
    """For an op that only moves the elements of these inputs, or puts `also` among them."""
    return lambda _, *operands: Range.of([*also, *(end for each in operands[inputs] for end in each.range)])


def monotonic(function: Callable[..., object]) -> Rule:
    """For a function that is monotonic in each argument, on either side of 0."""

    def rule(_: Node, *operands: Operand) -> Range:
        return _at_corners(function, *(each.range for each in operands))

    return rule


def _at_corners(function: Callable[..., object], *ranges: Range) -> Range:
    points = [np.array([low, high, min(max(0.0, low), high)]) for low, high in ranges]
    with np.errstate(all="ignore"):
        return Range.of(function(*np.ix_(*points)))


def of_positive(function: Callable[..., object]) -> Rule:
    """For a function whose first argument is known, or checked, to be above the floor."""

    def rule(_: Node, x: Operand, *others: Operand) -> Range:
        return _at_corners(function, Range(*np.maximum(x.range, FLOOR)), *(each.range for each in others))

    return rule


def product(node: Node, x: Operand, y: Operand) -> Range:
    return _at_corners(np.square, x.range) if len(set(node.inputs)) == 1 else _at_corners(np.multiply, x.range, y.range)


def reciprocal(_: Node, x: Operand) -> Range:
    peak = 1 / max(x.least_magnitude, FLOOR)
    return Range(0.0 if x.range.low >= 0 else -peak, 0.0 if x.range.high < 0 else peak)


def quotient(node: Node, x: Operand, y: Operand) -> Range:
    return _at_corners(np.multiply, x.range, reciprocal(node, y))


def is_natural(exponent: Operand) -> bool:
    return exponent.range.low == exponent.range.high >= 0 and exponent.range.low.is_integer()


def power(node: Node, x: Operand, y: Operand) -> Range:
    return (monotonic if is_natural(y) else of_positive)(np.power)(node, x, y)


def squared_difference(_: Node, x: Operand, y: Operand) -> Range:
    return _at_corners(np.square, _at_corners(np.subtract, x.range, y.range))


def leaky_relu(node: Node, x: Operand) -> Range:
    return _at_corners(lambda value: np.where(value > 0, value, value * node.attr("alpha").f), x.range)


def added(_: Node, *operands: Operand) -> Range:
    partial_sums = np.cumsum([(min(each.range.low, 0), max(each.range.high, 0)) for each in operands], 0)
    return Range.of(partial_sums)


def total(_: Node, x: Operand, *__: Operand) -> Range:
    return Range.of([0, x.range.low * _MAX_TERMS, x.range.high * _MAX_TERMS])


def mean(node: Node, x: Operand, *_: Operand) -> Range:
    """It is a sum first, and that can overflow."""
    return x.range if total(node, x).finite else ANY


def batch_norm(node: Node, x: Operand, scale: Operand, offset: Operand, centre: Operand, variance: Operand) -> Range:
    with np.errstate(all="ignore"):
        gain = Range.of(np.asarray(scale.value) / np.sqrt(np.asarray(variance.value) + node.attr("epsilon").f)).peak
    return Range.within((x.range.peak + centre.range.peak) * gain + offset.range.peak)


def convolution(data: int, summed_axes: tuple[int, ...]) -> Rule:
    """The filter is input 1."""
    return lambda _, *operands: _contracted(operands[data], (), operands[1], summed_axes)


def matrix_product(node: Node, x: Operand, y: Operand) -> Range:
    flip_x, flip_y = (node.attr(f"transpose_{a}").b or node.attr(f"adj_{b}").b for a, b in ("ax", "by"))
    return _contracted(x, (-2 if flip_x else -1,), y, (-1 if flip_y else -2,))


def einsum(node: Node, *operands: Operand) -> Range:
    subscripts, _, result = node.attr("equation").s.decode().replace(" ", "").partition("->")
    terms = subscripts.split(",")
    summed = set(subscripts) - set(result) - {","}
    if len(terms) != 2 or any(letter == "." or letter not in term for letter in summed for term in terms):
        return Range.within(math.prod(each.range.peak * _MAX_TERMS for each in operands))
    x_axes, y_axes = (_axes(term, summed) for term in terms)
    return _contracted(operands[0], x_axes, operands[1], y_axes)


def _axes(term: str, letters: set[str]) -> tuple[int, ...]:
    before, _, after = term.partition("...")
    places = [*enumerate(before), *enumerate(after, -len(after))]
    return tuple(axis for axis, letter in places if letter in letters)


def _contracted(x: Operand, x_axes: tuple[int, ...], y: Operand, y_axes: tuple[int, ...]) -> Range:
    peak = y.range.peak * x.gain(x_axes) if x.value is not None else x.range.peak * y.gain(y_axes)
    return Range.within(2 * peak)  # with room for the sum's rounding
