"""The public call that runs a case, on normal random data."""

from typing import Any

import torch

import gpuconv
from bench.cases import Case
from gpuconv.arrays.torch_tensors import TORCH_DTYPES, torch_place
from gpuconv.benchmarking.call import Call


def make_call(case: Case, on_gpu: bool) -> Call:
    """On NumPy arrays, or on PyTorch tensors for a GPU."""
    row, problem = case.row, case.problem
    where = torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")
    generator = torch.Generator(where).manual_seed(row.number)

    def normal(*shape: int) -> Any:
        tensor = torch.randn(shape, generator=generator, device=where).to(TORCH_DTYPES[case.format])
        return tensor if on_gpu else torch_place(where).to_numpy(tensor)

    x_shape, forward = problem.x_shape, case.direction == "forward"
    x, dy = normal(*x_shape), None if forward else normal(*problem.y_shape)
    if row.op == "conv":
        w = normal(row.k, row.c // row.groups, row.r, row.s)
        geometry = row.stride, row.padding, row.dilation, row.groups
        if forward:
            return Call(gpuconv.conv2d, x, w, normal(row.k), *geometry, precision=case.precision)
        if case.direction == "grad_input":
            return Call(gpuconv.conv2d_grad_input, dy, w, x_shape, *geometry, precision=case.precision)
        needs = False, True, True
        return Call(gpuconv.conv2d_backward, dy, x, w, *geometry, precision=case.precision, needs=needs)

    window = (row.r, row.s), row.stride, row.padding
    if row.op == "avg_pool":
        if forward:
            return Call(gpuconv.avg_pool2d, x, *window)
        return Call(gpuconv.avg_pool2d_backward, dy, x_shape, *window)
    if forward:
        return Call(gpuconv.max_pool2d, x, *window, row.dilation)
    choose = Call(gpuconv.max_pool2d, x, *window, row.dilation, return_indices=True)
    _, indices = choose.with_pytorch(choose.tensors)()
    indices = indices if on_gpu else indices.numpy()
    return Call(gpuconv.max_pool2d_backward, dy, x_shape, *window, row.dilation, indices=indices)
