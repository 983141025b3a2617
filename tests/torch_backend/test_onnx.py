"""ONNX's node cases for convolution and pooling, from the installed package, on NumPy arrays."""

import importlib
import warnings

import numpy as np
from onnx import helper
from onnx.backend.test.case import node

OPERATIONS = {
    "Conv": "conv",
    "ConvTranspose": "conv_transpose",
    "MaxPool": "max_pool",
    "AveragePool": "avg_pool",
    "GlobalAveragePool": "adaptive_avg_pool",
}
# By a part of the case's name.
LEFT_OUT = {
    "_3d": "three spatial dimensions are not yet supported",
    "averagepool_1d_dilations": "average pooling has no dilation, as in PyTorch",
    "averagepool_2d_dilations": "average pooling has no dilation, as in PyTorch",
    "maxpool_2d_uint8": "integer data is a TypeError",
}
EMULATED_STEP = 5

with warnings.catch_warnings(action="ignore"):
    for module in OPERATIONS:
        importlib.import_module(f"onnx.backend.test.case.node.{module.lower()}")
ALL = {case.name: case for case in node._NodeTestCases if case.model.graph.node[0].op_type in OPERATIONS}
CASES = {name: case for name, case in ALL.items() if not any(part in name for part in LEFT_OUT)}


def padding_of(attributes, sizes, taps):
    """ONNX lists all the starting pads, then all the ending ones."""
    rank, automatic = len(sizes), attributes.pop("auto_pad", None)
    if automatic == b"SAME_UPPER":
        return "same"
    if automatic == b"SAME_LOWER":
        axes = zip(sizes, taps, attributes.get("strides", [1] * rank), strict=True)
        totals = [max((-(-size // stride) - 1) * stride + span - size, 0) for size, span, stride in axes]
        pads = [total - total // 2 for total in totals] + [total // 2 for total in totals]
    else:
        pads = attributes.pop("pads", [0] * 2 * rank)
    return tuple(pads) if rank == 1 else tuple(zip(pads[:2], pads[2:], strict=True))


def run(device, operator, x, *weights):
    name, sizes = f"{OPERATIONS[operator.op_type]}{x.ndim - 2}d", x.shape[2:]
    if operator.op_type == "GlobalAveragePool":
        return [getattr(device, name)(x, 1)]
    attributes = {each.name: helper.get_attribute_value(each) for each in operator.attribute}
    taps = attributes.pop("kernel_shape", None) or weights[0].shape[2:]
    options = {"padding": padding_of(attributes, sizes, taps), "stride": attributes.pop("strides", 1)}
    if wanted := attributes.pop("output_shape", None):
        attributes["output_padding"] = np.subtract(wanted, taps) - np.subtract(sizes, 1) * options["stride"]
    if not weights:
        options["kernel_size"] = taps
    if operator.op_type == "AveragePool":
        attributes.setdefault("count_include_pad", False)
    column_major = attributes.pop("storage_order", 0)
    options |= {
        {"dilations": "dilation", "group": "groups"}.get(key, key): attributes[key] for key in attributes
    }
    if len(operator.output) == 1:
        return [getattr(device, name)(x, *weights, **options)]
    y, indices = getattr(device, name)(x, return_indices=True, **options)
    return [y, np.ravel_multi_index(np.unravel_index(indices, sizes), sizes, order="CF"[column_major])]


def test_cases(backend, subtests):
    for name, case in list(CASES.items())[:: EMULATED_STEP if backend.emulated else 1]:
        with subtests.test(name):
            ((inputs, expected),) = case.data_sets
            for found, wanted in zip(run(backend, case.model.graph.node[0], *inputs), expected, strict=True):
                np.testing.assert_allclose(found, wanted, case.rtol, case.atol, strict=True)


def test_every_reason_still_leaves_something_out():
    assert len(CASES) >= 45
    assert all(any(part in name for name in ALL) for part in LEFT_OUT)
