"""The register tile in which every dense product ends.

    multiply(width, sums, accumulate, left, right, steps, count)

For each of the `rows` pointers in the tuple `left` and each of the first `width` vectors of a row:

    sums[row][vector] (+)= sum over (i, j) in steps[:count] of left[row][i] * right[j + vector * lanes :]

`steps` points to int32 pairs. `sums` is a dense array of rows x vectors x lanes, whatever the width. Terms
are added in order, so a sum's bits depend on neither its lane, its row nor the shape of the tile.
"""

from collections.abc import Callable
from typing import Any

from gpuconv_kernels.cpu.helpers import Helper, each, inline, out_of_line, repeat, unroll
from gpuconv_kernels.cpu.memory import Pointer, lanes_of, load, load_splat, store
from gpuconv_kernels.cpu.vector import Vector, fma, splat

LONGEST_CHAIN = 1024  # terms in one register; a float32 chain's error passes 3e-6 at about 25,000


@inline
def load_vector(index: int, pointer: Pointer) -> Vector:
    return load(pointer, index * lanes_of(pointer))


def outer_products(width: int) -> Helper:
    """The usual operands: one number for each row, and consecutive vectors."""

    @inline
    def operands(left: Any, right: Pointer, i: int, j: int) -> Any:
        return each(left, _broadcast, i), unroll(width, load_vector, right + j)

    return operands


@inline
def _broadcast(row: int, pointer: Pointer, offset: int) -> Vector:
    return load_splat(pointer, offset)


@inline
def _add_product(vector: int, total: Vector, factor: Vector, columns: Any) -> Vector:
    return fma(factor, columns[vector], total)


@inline
def _add_row(row: int, totals: Any, factors: Any, columns: Any) -> Any:
    return each(totals, _add_product, factors[row], columns)


@inline
def _keep(vector: int, total: Vector, sums: Pointer, accumulate: bool) -> None:
    if accumulate:
        total += load_vector(vector, sums)
    store(sums, vector * lanes_of(sums), total)


@inline
def _keep_row(row: int, totals: Any, sums: Pointer, pitch: int, accumulate: bool) -> None:
    each(totals, _keep, sums + row * pitch, accumulate)


def _make_tile(rows: int, vectors: int, width: int, operands: Helper) -> Helper:
    @out_of_line
    def tile(_: int, arguments: Any) -> None:
        sums, accumulate, left, right, steps, count = arguments
        totals = repeat(rows, repeat(width, splat(0, load(sums, 0))))
        for step in range(count):
            factors, columns = operands(left, right, steps[2 * step], steps[2 * step + 1])
            totals = each(totals, _add_row, factors, columns)
        if accumulate:
            each(totals, _keep_row, sums, vectors * lanes_of(sums), True)
        else:
            each(totals, _keep_row, sums, vectors * lanes_of(sums), False)

    return tile


def _or_narrower(narrower: Helper, wider: Helper, threshold: int) -> Helper:
    @inline
    def tile(width: int, arguments: Any) -> None:
        if width >= threshold:
            wider(width, arguments)
        else:
            narrower(width, arguments)

    return tile


def make_multiply(rows: int, vectors: int, operands: Callable[[int], Helper] = outer_products) -> Helper:
    tile = _make_tile(rows, vectors, 1, operands(1))
    for width in range(2, vectors + 1):
        tile = _or_narrower(tile, _make_tile(rows, vectors, width, operands(width)), width)

    @inline
    def multiply(
        width: int, sums: Pointer, accumulate: bool, left: Any, right: Any, steps: Pointer, count: int
    ) -> None:
        while True:
            tile(width, (sums, accumulate, left, right, steps, min(count, LONGEST_CHAIN)))
            if count <= LONGEST_CHAIN:
                return
            accumulate, steps, count = True, steps + 2 * LONGEST_CHAIN, count - LONGEST_CHAIN

    return multiply
