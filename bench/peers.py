"""Rivals beside PyTorch on NCHW. Each gives None for a case that it does not take."""

import functools
from collections.abc import Callable
from typing import Any

import torch

import gpuconv
from bench.cases import Case
from gpuconv.benchmarking.call import Arguments, Call
from gpuconv.benchmarking.compare import Rival
from gpuconv.benchmarking.torch_shapes import Run

_ONNX_OPERATORS = {"conv": "Conv", "max_pool": "MaxPool", "avg_pool": "AveragePool"}
_ONNX_OPSET, _ONNX_IR = 19, 9


def channels_last(case: Case, call: Call) -> Rival:
    """Its operands and results stay channels-last: no conversion is timed."""
    tensors = {
        name: tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor
        for name, tensor in call.tensors.items()
    }
    return Rival(call.with_pytorch, tensors)


def compiled(case: Case, call: Call) -> Rival | None:
    """torch.compile of the one operator, on NCHW."""
    direct = call.with_pytorch(call.tensors)
    if not isinstance(direct, functools.partial):
        return None
    torch.compiler.reset()  # or after a few layers it stops compiling
    operator = torch.compile(lambda *args: direct.func(*args), dynamic=False, fullgraph=True)

    def prepare(tensors: Arguments) -> Run:
        run: Any = call.with_pytorch(tensors)
        return functools.partial(operator, *run.args)

    return Rival(prepare, call.tensors)


def onnx_runtime(case: Case, call: Call) -> Rival | None:
    """A one-layer model with all optimisations on, whose weights it packs beforehand."""
    if (
        case.direction != "forward"
        or case.type not in ("float32", "float32-fast")
        or call.tensors["x"].is_cuda
    ):
        return None
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = gpuconv.get_num_threads()
    model = _onnx_model(case, call).SerializeToString()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def prepare(tensors: Arguments) -> Run:
        inputs = {"x": tensors["x"].numpy()}
        return lambda: session.run(None, inputs)[0]

    return Rival(prepare, call.tensors)


def _onnx_model(case: Case, call: Call) -> Any:
    from onnx import TensorProto, helper, numpy_helper

    row, problem = case.row, case.problem
    attributes: dict[str, Any] = {
        "kernel_shape": (row.r, row.s),
        "strides": (row.stride,) * 2,
        "dilations": (row.dilation,) * 2,
        "pads": (problem.rows.before, problem.cols.before, problem.rows.after, problem.cols.after),
    }
    attributes |= {"conv": {"group": row.groups}, "avg_pool": {"count_include_pad": 1}}.get(row.op, {})
    weights = [numpy_helper.from_array(array, name) for name, array in call.arrays.items() if name != "x"]
    graph = helper.make_graph(
        [helper.make_node(_ONNX_OPERATORS[row.op], list(call.arrays), ["y"], **attributes)],
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, problem.x_shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, problem.y_shape)],
        weights,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", _ONNX_OPSET)], ir_version=_ONNX_IR)


PEERS: dict[str, Callable[[Case, Call], Rival | None]] = {
    "channels-last": channels_last,
    "onnxruntime": onnx_runtime,
    "compile": compiled,
}
