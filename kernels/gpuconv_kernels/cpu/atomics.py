"""Sequentially consistent operations on the 64-bit word `index` of the memory at `address`."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_WORD = ir.IntType(64)
_ORDER = "seq_cst"
_PAUSES = {"x86_64": "pause", "aarch64": "isb", "arm64": "isb"}


def _on_word(operands: int, emit: Callable) -> tuple[Any, Callable]:
    def generate(context: Any, builder: Any, signature: Any, args: list) -> Any:
        address, index, *values = args
        return emit(builder, builder.gep(builder.inttoptr(address, _WORD.as_pointer()), [index]), *values)

    return types.int64(*[types.int64] * (2 + operands)), generate


@intrinsic
def read(typing: Any, address: Any, index: Any) -> Any:
    return _on_word(0, lambda builder, word: builder.load_atomic(word, _ORDER, 8))


@intrinsic
def exchange(typing: Any, address: Any, index: Any, value: Any) -> Any:
    return _on_word(1, lambda builder, word, value: builder.atomic_rmw("xchg", word, value, _ORDER))


@intrinsic
def fetch_add(typing: Any, address: Any, index: Any, value: Any) -> Any:
    return _on_word(1, lambda builder, word, value: builder.atomic_rmw("add", word, value, _ORDER))


@intrinsic
def compare_exchange(typing: Any, address: Any, index: Any, expected: Any, value: Any) -> Any:
    """Returns what the word held, which is `expected` if it was replaced."""
    return _on_word(2, lambda builder, *args: builder.extract_value(builder.cmpxchg(*args, _ORDER), 0))


@intrinsic
def clear(typing: Any, address: Any, index: Any) -> Any:
    """Not atomic: for memory that is one thread's own."""

    def emit(builder: Any, word: Any) -> Any:
        builder.store(_WORD(0), word)
        return _WORD(0)

    return _on_word(0, emit)


@intrinsic
def pause(typing: Any) -> Any:
    """Idles for some tens of cycles, inside a loop that polls."""

    def generate(context: Any, builder: Any, signature: Any, args: list) -> None:
        instruction = _PAUSES.get(builder.module.triple.partition("-")[0], "")
        builder.asm(ir.FunctionType(ir.VoidType(), []), instruction, "", [], side_effect=True)

    return types.none(), generate


@intrinsic
def call_entry(typing: Any, entry: Any, arguments: Any, item: Any, scratch: Any) -> Any:
    """Calls a compiled kernel by its address."""

    def generate(context: Any, builder: Any, signature: Any, args: list) -> None:
        kernel = ir.FunctionType(ir.VoidType(), [_WORD] * 3)
        builder.call(builder.inttoptr(args[0], kernel.as_pointer()), args[1:])

    return types.none(*[types.int64] * 4), generate


@intrinsic
def call_on_team(typing: Any, gomp_parallel: Any, entry: Any, arguments: Any) -> Any:
    """Calls `entry(arguments)` on the whole team: asking for fewer threads would end the others."""

    def generate(context: Any, builder: Any, signature: Any, args: list) -> None:
        default = ir.IntType(32)(0)  # for the number of threads, and for the flags
        parallel = ir.FunctionType(ir.VoidType(), [_WORD, _WORD, default.type, default.type])
        builder.call(builder.inttoptr(args[0], parallel.as_pointer()), [*args[1:], default, default])

    return types.none(*[types.int64] * 3), generate
