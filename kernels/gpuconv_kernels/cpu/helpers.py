"""How kernels call helpers, and how they unroll over tuples, which live in registers.

A helper is typed and lowered once per signature, but optimised only as part of the kernel that calls it.
`numba.njit` would optimise and assemble it again at every level of the call chain.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, compiler, registry
from numba.extending import intrinsic

Helper = Any


class _UnoptimisedLibrary(codegen.JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        """Only loops of constant length may be unrolled. The others are short, and would drown in set-up."""
        loop = ir.MDValue(module, (), str(len(module.metadata)))
        loop.operands = loop, module.add_metadata(["llvm.loop.unroll.runtime.disable"])
        for block in (block for function in module.functions for block in function.blocks):
            if isinstance(block.terminator, ir.Branch | ir.ConditionalBranch):
                block.terminator.set_metadata("llvm.loop", loop)
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def lower(function: Callable, argument_types: Sequence[Any]) -> Any:
    """Numba's result of compiling a function to LLVM IR and no further."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.error_model = "numpy"
    typing, target = registry.cpu_target.typing_context, registry.cpu_target.target_context
    library = _UnoptimisedLibrary(target.codegen(), function.__qualname__)
    return compiler.compile_extra(typing, target, function, tuple(argument_types), None, flags, {}, library)


def _helper(name: str, choose: Callable[..., Callable], attribute: str) -> Helper:
    @functools.cache
    def specialise(argument_types: tuple) -> Any:
        result = lower(choose(*argument_types), argument_types)
        result.library.get_function(result.fndesc.llvm_func_name).add_function_attribute(attribute)
        return result

    def call(typing: Any, *argument_types: Any) -> Any:
        result = specialise(tuple(types.unliteral(each) for each in argument_types))

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([result.library])
            arguments = cgutils.unpack_tuple(builder, values[0])
            return context.call_internal_no_propagate(builder, result.fndesc, result.signature, arguments)[1]

        return result.signature.return_type(types.StarArgTuple.from_types(result.signature.args)), emit

    call.__name__ = name
    return intrinsic(call)


def inline(function: Callable) -> Helper:
    """A helper that is merged into its callers. Like all helpers, it takes only positional arguments."""
    return _helper(function.__name__, lambda *_: function, "alwaysinline")


def out_of_line(function: Callable) -> Helper:
    """A helper that stays a call: its code exists once, and has the registers to itself."""
    return _helper(function.__name__, lambda *_: function, "noinline")


def by_type(choose: Callable[..., Callable]) -> Helper:
    """An inlined helper whose function `choose` picks from the Numba types of the arguments."""
    return _helper(choose.__name__, choose, "alwaysinline")


def _unrolled(typing: Any, function: Any, leading: Sequence[Any], rest: tuple) -> tuple[Any, Callable]:
    """The result type of `function(index, *leading, *rest)`, and an emitter of one such call."""
    argument_types = (types.intp, *leading, *(types.unliteral(each) for each in rest))
    signature = typing.resolve_function_type(function, argument_types, {})

    def emit(context: Any, builder: Any, index: int, values: Sequence[Any]) -> Any:
        packed = context.make_tuple(builder, signature.args[0], [cgutils.intp_t(index), *values])
        return context.get_function(function, signature)(builder, [packed])

    return signature.return_type, emit


@intrinsic(prefer_literal=True)
def unroll(typing: Any, count: Any, function: Any, *rest: Any) -> Any:
    """The tuple of `function(index, *rest)` for each index below a constant count."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    element, emit_call = _unrolled(typing, function, (), rest)
    result = types.UniTuple(element, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        extra = cgutils.unpack_tuple(builder, values[2])
        calls = [emit_call(context, builder, index, extra) for index in range(len(result))]
        return context.make_tuple(builder, result, calls)

    return result(count, function, types.StarArgTuple.from_types(rest)), emit


@intrinsic
def each(typing: Any, items: Any, function: Any, *rest: Any) -> Any:
    """The tuple of `function(index, item, *rest)` for each item of a tuple."""
    element, emit_call = _unrolled(typing, function, (items.dtype,), rest)
    result = types.UniTuple(element, len(items))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        extra = cgutils.unpack_tuple(builder, values[2])
        numbered = enumerate(cgutils.unpack_tuple(builder, values[0]))
        calls = [emit_call(context, builder, index, [item, *extra]) for index, item in numbered]
        return context.make_tuple(builder, result, calls)

    return result(items, function, types.StarArgTuple.from_types(rest)), emit


@intrinsic(prefer_literal=True)
def repeat(typing: Any, count: Any, item: Any) -> Any:
    """A tuple of a constant count of copies."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    result = types.UniTuple(types.unliteral(item), count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.make_tuple(builder, result, [values[1]] * len(result))

    return result(count, result.dtype), emit


@intrinsic
def fold(typing: Any, items: Any, function: Any, state: Any, *rest: Any) -> Any:
    """The state after `state = function(index, item, state, *rest)` for each item of a tuple."""
    result, emit_call = _unrolled(typing, function, (items.dtype, state), rest)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        current, extra = values[2], cgutils.unpack_tuple(builder, values[3])
        for index, item in enumerate(cgutils.unpack_tuple(builder, values[0])):
            current = emit_call(context, builder, index, [item, current, *extra])
        return current

    return result(items, function, state, types.StarArgTuple.from_types(rest)), emit
