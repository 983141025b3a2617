"""Layers, `convert` and `explain`."""

import copy
import pickle
import warnings

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize
from torch.testing import assert_close

import gpuconv
import gpuconv.torch as G
from tests.torch_backend.cases import with_gradients

LAYERS = {
    "Conv1d": dict(in_channels=4, out_channels=6, kernel_size=4, padding="same", padding_mode="circular"),
    "Conv2d": dict(in_channels=4, out_channels=6, kernel_size=3, padding=(2, 1), padding_mode="replicate"),
    "ConvTranspose1d": dict(in_channels=4, out_channels=2, kernel_size=3, stride=2, output_padding=1),
    "ConvTranspose2d": dict(in_channels=4, out_channels=2, kernel_size=3, stride=2, groups=2, bias=False),
    "MaxPool1d": dict(kernel_size=2, dilation=2, ceil_mode=True),
    "MaxPool2d": dict(kernel_size=3, stride=2, padding=1),
    "AvgPool1d": dict(kernel_size=3, padding=1, count_include_pad=False),
    "AvgPool2d": dict(kernel_size=(2, 3), divisor_override=5),
    "AdaptiveAvgPool2d": dict(output_size=(None, 4)),
}


class Initialised(nn.Conv2d):
    def __init__(self):
        super().__init__(4, 4, 3)
        self.note = "kept"


class Shifted(nn.Conv2d):
    def forward(self, x):
        return super().forward(x) + 1


class Standardised(nn.Conv2d):
    def _conv_forward(self, x, weight, bias):
        return super()._conv_forward(x, weight - weight.mean(), bias)


def image():
    return torch.randn(2, 4, 9, 11, requires_grad=True)


def runs_on_gpuconv(layer, x):
    return bool(gpuconv.explain(layer, x).steps)


@pytest.mark.parametrize("name", LAYERS)
def test_layers_stand_in_for_pytorchs(name):
    theirs, built = getattr(nn, name)(**LAYERS[name]), getattr(G, name)(**LAYERS[name])
    built.load_state_dict(theirs.state_dict())
    x = image()[..., 0] if "1d" in name else image()
    expected = with_gradients(lambda x, *_: theirs(x), [x, *theirs.parameters()])
    for ours in built, G.convert(copy.deepcopy(theirs)):
        assert type(ours) is getattr(G, name) and isinstance(ours, type(theirs)) and runs_on_gpuconv(ours, x)
        assert_close(with_gradients(lambda x, *_, ours=ours: ours(x), [x, *ours.parameters()]), expected)


def test_output_size_and_indices():
    x, up, pool = image(), nn.ConvTranspose2d(4, 2, 3, 2, 1), nn.MaxPool2d(2, return_indices=True)
    expected = up(x, output_size=(18, 21)), pool(x)
    assert_close((G.convert(up)(x, output_size=(18, 21)), G.convert(pool)(x)), expected)


def test_parameters_hooks_and_keys_are_kept():
    model, x, seen = nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2)), image(), []
    parameters, keys = list(model.parameters()), list(model.state_dict())
    handle = model[0].register_forward_hook(lambda layer, *_: seen.append(layer))
    model[0].register_full_backward_hook(lambda *_: seen.append("backward"))
    assert G.convert(model) is model
    model(x).sum().backward()
    handle.remove()
    model(x)
    assert seen == [model[0], "backward"]
    assert list(model.state_dict()) == keys
    assert all(
        old is new and old.grad is not None for old, new in zip(parameters, model.parameters(), strict=True)
    )


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_stay_converted(duplicate):
    model, x = G.convert(nn.Sequential(nn.Conv2d(4, 4, 3), Initialised()), precision="fast"), image()
    twin = duplicate(model)
    assert torch.equal(twin(x), model(x))
    assert all(runs_on_gpuconv(layer, x) and layer.precision == "fast" for layer in twin)
    assert isinstance(twin[1], Initialised) and twin[1].note == "kept"
    assert twin[0].weight is not model[0].weight


def test_parametrized_and_lazy_layers():
    original, x = parametrizations.weight_norm(nn.Conv2d(4, 4, 3)), image()
    normed = G.convert(copy.deepcopy(original))
    assert runs_on_gpuconv(normed, x) and not runs_on_gpuconv(original, x)
    assert_close(normed(x), original(x))
    assert type(parametrize.remove_parametrizations(normed, "weight")) is G.Conv2d
    lazy = G.convert(nn.LazyConv2d(5, 3))
    assert lazy(x).shape == (2, 5, 7, 9) and type(lazy) is G.Conv2d


def test_one_warning_names_what_is_left_alone():
    patched = nn.MaxPool2d(2)
    patched.forward = torch.neg
    left = dict(
        shifted=Shifted(4, 4, 3),
        standardised=Standardised(4, 4, 3),
        patched=patched,
        scripted=torch.jit.script(nn.AvgPool2d(2)),
        volume=nn.Conv3d(1, 1, 1),
        largest=nn.AdaptiveMaxPool2d(1),
        phases=nn.Conv2d(1, 1, 1, dtype=torch.complex64),
    )
    kinds = list(map(type, left.values()))
    with pytest.warns(G.UnconvertedLayerWarning) as caught:
        model = G.convert(nn.ModuleDict({**left, "ordinary": nn.Conv2d(4, 4, 3), "other": nn.ReLU()}))
    (message,) = (str(warning.message) for warning in caught)
    assert [name for name in model if f" {name} (" in message] == list(left)
    assert list(map(type, model.values())) == [*kinds, G.Conv2d, nn.ReLU]


def test_converting_again_only_sets_the_precision():
    layer = G.convert(Initialised())
    kind = type(layer)
    with warnings.catch_warnings(action="error"):
        G.convert(layer, precision="fast")
    assert (type(layer), layer.precision) == (kind, "fast")
    with pytest.raises(ValueError, match="precision is 'tf32'"):
        G.convert(layer, precision="tf32")


@pytest.mark.parametrize(
    "capture",
    [
        lambda model, x: torch.compile(model, fullgraph=True, backend="aot_eager"),
        lambda model, x: torch.export.export(model, (x,)).module(),
        lambda model, x: torch.fx.symbolic_trace(model),
    ],
    ids=["compile", "export", "fx"],
)
def test_a_converted_model_can_be_captured(capture):
    model = G.convert(nn.Sequential(Initialised(), nn.ConvTranspose2d(4, 2, 2, 2), nn.MaxPool2d(3)))
    x = image()
    assert_close(with_gradients(capture(model, x), [x]), with_gradients(model, [x]), rtol=0, atol=0)


def test_explain_lists_each_layer_and_changes_nothing():
    model = nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.MaxPool2d(2))
    G.convert(model, precision="fast").append(nn.Conv2d(4, 4, 1))
    x, before = image().detach(), copy.deepcopy(model.state_dict())
    random_state = torch.get_rng_state()
    explanation = G.explain(model, x)
    conv, pool, unconverted = explanation.calls
    assert [(step.problem.direction, step.problem.fast) for step in conv.steps] == [
        ("forward", True),
        ("grad_weight", True),
    ]
    assert [step.problem.backward for step in pool.steps] == [False, True]
    assert (unconverted.name, unconverted.steps) == ("4", None)
    assert "fast precision" in str(explanation) and "PyTorch's own kernels" in str(explanation)
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(parameter.grad is None for parameter in model.parameters())
    with torch.no_grad():
        assert len(G.explain(model, x).calls[0].steps) == 1
