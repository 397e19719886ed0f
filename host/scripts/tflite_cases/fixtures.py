"""The named models that are kept in host/tests/tflite/fixtures."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from . import arithmetic, layers, state, structure
from .arithmetic import combine, enter, leave, reduce, softmax, unary
from .growth import apply_each
from .layers import VALID, conv, dense, depthwise, pool
from .net import RELU, RELU6, Net, Tensor
from .storage import Storage, appended, inline, narrowed
from .structure import reshape


def keywords(net: Net) -> Tensor:
    x = conv(net, net.input(1, 25, 10, 1), 16, (10, 4), (2, 2), RELU)
    for _ in range(2):
        x = conv(net, depthwise(net, x, (3, 3), activation=RELU), 16, (1, 1), activation=RELU)
    x = pool(net, "AVERAGE_POOL_2D", x, (13, 5), (13, 5))
    return softmax(net, dense(net, reshape(net, x, 1, 16), 12), beta=8)


def residual(net: Net) -> Tensor:
    x = conv(net, net.input(1, 12, 12, 3), 8, (3, 3), activation=RELU)
    branch = conv(net, conv(net, x, 8, (3, 3), activation=RELU), 8, (3, 3))
    x = combine(net, "ADD", x, branch, RELU)
    branch = conv(net, conv(net, x, 12, (3, 3), (2, 2), RELU), 12, (3, 3))
    x = combine(net, "ADD", conv(net, x, 12, (1, 1), (2, 2)), branch, RELU)
    x = pool(net, "MAX_POOL_2D", x, (2, 2), (2, 2))
    return dense(net, reduce(net, "MEAN", x, [1, 2], keeps_axes=False), 10)


def three_dense(net: Net) -> Tensor:
    return dense(net, dense(net, dense(net, net.input(1, 160), 64, RELU), 24, RELU), 40)


def lstm(net: Net) -> Tensor:
    return dense(net, state.lstm(net, net.input(1, 2, 10), 12), 8, keeps_axes=True)


def streaming(net: Net) -> Tensor:
    x = state.remember(net, net.input(1, 2, 1, 10), axis=1, length=3)
    x = conv(net, x, 12, (5, 1), activation=RELU, padding=VALID)
    x = depthwise(net, state.remember(net, x, axis=1, length=4), (5, 1), padding=VALID)
    return unary("LOGISTIC")(net, dense(net, reshape(net, x, 1, 12), 6))


def lone_state(net: Net) -> Tensor:
    """Its one update is a step like any other, which a tight budget would like to run in bands."""
    wide = conv(net, net.input(1, 12, 4, 2), 16, (3, 3), activation=RELU)
    return conv(net, state.delay(net, wide), 2, (5, 3))


def classifier(net: Net, x: Tensor) -> Tensor:
    x = depthwise(net, conv(net, x, 6, (3, 3), (2, 2), RELU6), (3, 3), activation=RELU)
    x = pool(net, "MAX_POOL_2D", x, (2, 2), (2, 2))
    return softmax(net, dense(net, reshape(net, x, 1, x.size), 5))


def with_edges(dtype: type, net: Net) -> Tensor:
    return leave(net, classifier(net, enter(net, net.input(1, 8, 8, 2), dtype)), dtype)


def single(model: Callable[[Net], Tensor], net: Net) -> None:
    net.outputs.append(model(net))


def plain_classifier(net: Net) -> Tensor:
    return classifier(net, net.input(1, 8, 8, 2))


@dataclass
class Recipe:
    build: Callable[[Net], None]
    is_quantised: bool = True
    set_count: int = 2
    storage: Storage = inline


FIXTURES = {
    "keywords": Recipe(partial(single, keywords)),
    "residual": Recipe(partial(single, residual)),
    "dense": Recipe(partial(single, three_dense)),
    "lstm": Recipe(partial(single, lstm)),
    "streaming": Recipe(partial(single, streaming)),
    "lone_state": Recipe(partial(single, lone_state), True, 1),
    "float_edges": Recipe(partial(single, partial(with_edges, np.float32))),
    "uint8_edges": Recipe(partial(single, partial(with_edges, np.uint8))),
    "float": Recipe(partial(single, plain_classifier), False),
    "narrow_weights": Recipe(partial(single, plain_classifier), False, 1, narrowed),
    "appended_weights": Recipe(partial(single, plain_classifier), True, 1, appended),
    "rounding": Recipe(partial(apply_each, moves=layers.QUANTISED_MOVES * 10), True, 1),
}
# Between them, these hold every operator in both types.
for family, int8_moves, float_moves in (
    ("layers", layers.MOVES * 2, layers.MOVES),
    (
        "arithmetic",
        arithmetic.MOVES + arithmetic.QUANTISED_MOVES,
        arithmetic.MOVES + arithmetic.FLOAT_MOVES,
    ),
    ("structure", structure.MOVES, structure.MOVES),
    ("state", [*state.MOVES, *[state.svdf] * 3], state.MOVES),
):
    FIXTURES[f"{family}_int8"] = Recipe(partial(apply_each, moves=int8_moves), True, 1)
    FIXTURES[f"{family}_f32"] = Recipe(partial(apply_each, moves=float_moves), False, 1)
