"""Multiplies a line of vectors by a constant matrix, in registers.

    transform(target, target_pitch, source, source_pitch, addend)

The addend is None, a vector for every result, or a boolean that says whether to add to what the target holds.
All loads precede all stores, so the target may be the source.

Interpolation points come in pairs of opposite sign, so rows or columns of a matrix come in pairs that differ
only in signs. Sharing their even and odd halves saves about half of the arithmetic.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuconv_kernels.cpu.helpers import Helper
from gpuconv_kernels.cpu.memory import emit_load, emit_store
from gpuconv_kernels.cpu.specs.winograd import Matrix
from gpuconv_kernels.cpu.vector import VectorType, emit_fma


class _Term(NamedTuple):
    factor: float
    value: Any


def transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix, strict=True))


def _constant(factor: float, like: Any) -> Any:
    return ir.Constant(like.type, [float(np.float32(factor))] * like.type.count)


def _add(builder: Any, total: _Term, term: _Term) -> _Term:
    ratio = float(np.float32(term.factor / total.factor))
    if abs(ratio) == 1:
        return _Term(total.factor, (builder.fadd if ratio > 0 else builder.fsub)(total.value, term.value))
    return _Term(total.factor, emit_fma(builder, term.value, _constant(ratio, term.value), total.value))


def _sum(builder: Any, factors: Sequence[float], values: Sequence[Any]) -> _Term:
    """Starts from a factor of one if there is any, and otherwise leaves a factor for its user to fuse."""
    terms = [_Term(factor, value) for factor, value in zip(factors, values, strict=True) if factor]
    terms.reverse()  # from the highest power, which gives a pair's two halves the same constants
    terms.sort(key=lambda term: term.factor != 1)
    return functools.reduce(functools.partial(_add, builder), terms)


def _value(builder: Any, term: _Term) -> Any:
    if term.factor == 1:
        return term.value
    return builder.fmul(term.value, _constant(term.factor, term.value))


def _pairs(matrix: np.ndarray) -> list[int]:
    """The rows whose successor differs from them in some signs, but not in all, and in nothing else."""
    pairs: list[int] = []
    for index, (first, second) in enumerate(itertools.pairwise(matrix)):
        is_mixed = (first + second).any() and (first - second).any()
        if is_mixed and np.array_equal(abs(first), abs(second)) and index - 1 not in pairs:
            pairs.append(index)
    return pairs


def _apply(builder: Any, matrix: Matrix, values: Sequence[Any]) -> list[Any]:
    factors, values = np.array(matrix), list(values)
    if len(matrix) < len(values):
        for index in _pairs(factors.T):
            first, second = factors[:, index : index + 2].T
            factors[:, index : index + 2] = np.stack([first + second, first - second], axis=1) / 2
            pair = values[index : index + 2]
            values[index : index + 2] = builder.fadd(*pair), builder.fsub(*pair)
    results = {}
    for index in _pairs(factors):
        first, second = factors[index : index + 2]
        even = _Term(1, _value(builder, _sum(builder, (first + second) / 2, values)))
        odd = _sum(builder, (first - second) / 2, values)
        results[index] = _add(builder, even, odd)
        results[index + 1] = _add(builder, even, _Term(-odd.factor, odd.value))
    return [
        _value(builder, results.get(index) or _sum(builder, row, values)) for index, row in enumerate(factors)
    ]


def make_transform(matrix: Matrix) -> Helper:
    @intrinsic
    def transform(typing: Any, target: Any, pitch: Any, source: Any, source_pitch: Any, addend: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            def load(pointer: Any, pitch: Any, index: int) -> Any:
                return emit_load(context, builder, source, pointer, builder.mul(pitch, pitch.type(index)))

            results = _apply(
                builder, matrix, [load(values[2], values[3], index) for index in range(len(matrix[0]))]
            )
            for index, result in enumerate(results):
                if isinstance(addend, VectorType):
                    result = builder.fadd(result, values[4])
                elif addend == types.boolean:
                    held = load(values[0], values[1], index)
                    result = builder.select(values[4], builder.fadd(result, held), result)
                offset = builder.mul(values[1], values[1].type(index))
                emit_store(context, builder, target, values[0], offset, result)

        return types.none(target, types.intp, source, types.intp, addend), emit

    return transform
