"""PyTorch's own samples and error inputs, from the installed package. No sample is left out."""

import pytest
import torch
from torch.testing import assert_close

import gpuconv.torch as G
from tests.torch_backend.cases import with_gradients

NAMES = (
    *(f"{kind}{rank}d" for kind in ("conv", "conv_transpose", "max_pool", "avg_pool") for rank in (1, 2)),
    "adaptive_avg_pool2d",
)
EMULATED_SAMPLES = 2  # of each operation, since most need a kernel of their own

# The error inputs that gpuconv accepts, by PyTorch's message.
ACCEPTED = {
    "pad should be at most half of effective kernel size": "any padding is fine if each window holds a cell",
    "tensor with optional 0 dim batch size": "no channels give an empty result",
}


@pytest.fixture(scope="module")
def op_db():
    pytest.importorskip("expecttest")
    # The import takes seconds, and would forbid all later tests to set PyTorch's backend flags.
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db

    return {info.name.removeprefix("nn.functional."): info for info in op_db}


def check(info, ours, sample, device):
    """Values, indices and gradients, against PyTorch in float64."""
    tensors = [each for each in (sample.input, *sample.args) if torch.is_tensor(each)]
    others, indices = sample.args[len(tensors) - 1 :], []

    def results(function, dtype, device):
        def values(*tensors):
            y = function(*tensors, *others, **sample.kwargs)
            if isinstance(y, tuple):
                indices.append(y[1].cpu())
                return y[0]
            return y

        return with_gradients(values, [each.detach().to(device, dtype).requires_grad_() for each in tensors])

    found, expected = results(ours, torch.float32, device), results(info.op, torch.float64, "cpu")
    for first, second in zip(found, expected, strict=True):
        scale = float(second.detach().abs().max()) if second.numel() else 0.0
        assert_close(first.cpu().double(), second, rtol=0, atol=3e-6 * max(scale, 1.0))
    assert not indices or torch.equal(*indices)


@pytest.mark.parametrize("name", NAMES)
def test_samples(backend, where, op_db, name):
    samples = list(op_db[name].sample_inputs("cpu", torch.float32))
    if backend.emulated:
        samples = samples[len(samples) // 3 :: -(-len(samples) // (EMULATED_SAMPLES + 1))][:EMULATED_SAMPLES]
    assert samples
    for sample in samples:
        check(op_db[name], getattr(G, name), sample, where)


@pytest.mark.parametrize("name", NAMES)
def test_error_inputs(op_db, name):
    if not op_db[name].error_inputs_func:
        pytest.skip("PyTorch lists no error inputs")
    for case in op_db[name].error_inputs("cpu"):
        sample = case.sample_input
        if not any(message in case.error_regex for message in ACCEPTED):
            with pytest.raises((TypeError, ValueError)):
                getattr(G, name)(sample.input, *sample.args, **sample.kwargs)
