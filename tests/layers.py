"""The shared list of awkward layers."""

from tests import reference
from tests.checks import normal

# One layer of each kind that has a schedule of its own, with sizes off the tile edges.
LAYERS = {
    "3x3": ((2, 40, 13, 18), (72, 40, 3, 3), dict(padding=1)),
    "1x1": ((3, 72, 7, 7), (40, 72, 1, 1), {}),
    "strided": ((2, 40, 15, 12), (72, 40, 3, 3), dict(stride=2, padding=1)),
    "strided-1x1": ((2, 72, 10, 9), (40, 72, 1, 1), dict(stride=2)),
    "stem": ((1, 3, 37, 40), (40, 3, 7, 7), dict(stride=2, padding=3)),
    "dilated": ((1, 40, 17, 19), (72, 40, 3, 3), dict(padding=6, dilation=6)),
    "depthwise": ((2, 10, 14, 21), (10, 1, 3, 3), dict(padding=1, groups=10)),
    "grouped": ((2, 12, 9, 11), (12, 4, 3, 3), dict(padding=1, groups=3)),
    "odd": (
        (2, 6, 11, 8),
        (10, 3, 2, 4),
        dict(stride=(3, 1), padding=((0, 2), (3, 1)), dilation=(2, 1), groups=2),
    ),
}


def operands(layer, fill=normal, batch=None):
    """x, w, dy and the geometry."""
    x_shape, w_shape, geometry = LAYERS[layer]
    x, w = fill((batch or x_shape[0], *x_shape[1:])), fill(w_shape)
    return x, w, fill(reference.conv2d(x, w, **geometry).shape, seed=1), geometry
