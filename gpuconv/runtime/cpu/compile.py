"""Turns a CPU kernel into object code.

The code has one entry, `void kernel(arguments, item, scratch)`, and needs nothing of Numba to run.
"""

from collections.abc import Iterator
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from gpuconv.runtime.arguments import field_types, is_record
from gpuconv.runtime.cpu.host import Processor
from gpuconv_kernels.cpu.helpers import lower
from gpuconv_kernels.spec import Buffer, CpuKernel, Float32, Int64, Table, UInt32

_SCALARS: dict[Any, Any] = {
    Buffer: types.int64,
    Table: types.int64,
    int: types.int64,
    Int64: types.int64,
    UInt32: types.uint32,
    float: types.float64,
    Float32: types.float32,
}


def object_code(kernel: CpuKernel, processor: Processor, entry: str) -> bytes:
    machine = processor.machine()
    return machine.emit_object(optimised_module(kernel, machine, entry))


def optimised_module(kernel: CpuKernel, machine: llvm.TargetMachine, entry: str) -> llvm.ModuleRef:
    module = _lower(kernel, entry)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration:
            value.linkage = "external" if value.name == entry else "internal"
    # The kernels spell out their vectors and their unrolling; more of either only bloats them.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


@global_compiler_lock
def _lower(kernel: CpuKernel, entry: str) -> llvm.ModuleRef:
    """The kernel, its callees and its entry as one LLVM module."""
    result = lower(kernel.build(), (_numba_type(kernel.Args), types.int64, types.int64))
    result.library.get_function(result.fndesc.llvm_func_name).add_function_attribute("alwaysinline")
    result.library.add_ir_module(_entry_module(result, entry))
    return result.library._get_module_for_linking()


def _numba_type(annotation: Any) -> Any:
    if is_record(annotation):
        return types.BaseTuple.from_types(
            [_numba_type(inner) for inner in field_types(annotation)], annotation
        )
    return _SCALARS[annotation]


def _entry_module(result: Any, entry: str) -> ir.Module:
    """A C function that reads the packed argument record and calls the kernel's body."""
    context, (record, *_) = result.target_context, result.signature.args
    module = context.create_module(entry)
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 3), entry)
    function.attributes.add("nounwind")
    function.attributes.alignstack = 64  # or spilled vectors straddle cache lines, by the caller's luck
    builder = ir.IRBuilder(function.append_basic_block())
    address, item, scratch = function.args

    packed = ir.LiteralStructType([context.get_value_type(leaf) for leaf in _leaves(record)])
    fields = builder.load(builder.inttoptr(address, packed.as_pointer()), align=1)
    values = (builder.extract_value(fields, index) for index in range(len(packed.elements)))

    def assemble(kind: Any) -> ir.Value:
        if isinstance(kind, types.BaseTuple):
            return context.make_tuple(builder, kind, [assemble(inner) for inner in kind])
        return next(values)

    body = context.declare_function(module, result.fndesc)
    arguments = [assemble(record), item, scratch]
    context.call_conv.call_function(builder, body, types.none, result.signature.args, arguments)
    builder.ret_void()
    return module


def _leaves(kind: Any) -> Iterator[Any]:
    if isinstance(kind, types.BaseTuple):
        for inner in kind:
            yield from _leaves(inner)
    else:
        yield kind
