"""A network of one hidden layer. The blend, the towers and the rescorers all use it.

out = relu(x @ first + bias) @ second.T
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.models.nn.adam import GRADIENT, PLANES, VALUE, adam
from freshrecall.models.nn.linalg import ROW_BLOCK, add_scaled, dot, multiply
from freshrecall.state.jit.kernel import inlined, kernel
from freshrecall.state.jit.simd import LANES, broadcast, fma, load, maximum, store, where_positive
from freshrecall.state.tables.arrays import Array, zeros

_SCORER_HIDDEN = 32
_SCORER_OUTPUT_SCALE = 0.1  # of the network's first weights, so that the linear path leads at first


class Network(NamedTuple):
    """`parameters[plane, row]` is as wide as the hidden layer. The rows are the inputs, the bias and the outputs."""

    parameters: Array
    inputs: int
    outputs: int


class Scorer(NamedTuple):
    """A network with one output, plus a linear path from the inputs to that output."""

    net: Network
    linear: Array  # by plane and input


class Activations(NamedTuple):
    """Scratch for one pass, with a row per sample."""

    x: Array
    hidden: Array  # `backward` turns these into their gradients
    out: Array


def network(inputs: int, hidden: int, outputs: int, seed: int, output_scale: float) -> Network:
    """A new network, with random weights."""
    parameters = zeros((PLANES, inputs + 1 + outputs, hidden))
    # The legacy generator, because numpy promises that its stream never changes.
    parameters[VALUE] = np.random.RandomState(seed).standard_normal(parameters.shape[1:])
    parameters[VALUE, :inputs] *= inputs**-0.5
    parameters[VALUE, inputs] = 0
    parameters[VALUE, inputs + 1 :] *= output_scale * hidden**-0.5
    return Network(parameters, inputs, outputs)


def new_scorer(inputs: int, seed: int) -> Scorer:
    """Its linear path starts at zero, for the caller to set."""
    return Scorer(network(inputs, _SCORER_HIDDEN, 1, seed, _SCORER_OUTPUT_SCALE), zeros((PLANES, inputs)))


def activations(net: Network, samples: int) -> Activations:
    widths = net.inputs, net.parameters.shape[-1], net.outputs
    return Activations(*(zeros((samples + ROW_BLOCK, width)) for width in widths))


@kernel
def forward(net: Network, layers: Activations, samples: int) -> None:
    values, hidden, width = net.parameters[VALUE], layers.hidden, layers.hidden.shape[1]
    bias, second = values[net.inputs], values[net.inputs + 1 :]
    multiply(layers.x, values, hidden, samples, net.inputs)
    for n in range(samples):
        for at in range(0, width, LANES):
            store(hidden, n * width + at, maximum(load(hidden, n * width + at) + load(bias, at), 0))
        for output in range(net.outputs):
            layers.out[n, output] = dot(hidden[n], second[output])


@kernel
def backward(net: Network, layers: Activations, samples: int, out_gradients: Array) -> None:
    """Sets the parameters' gradients from those of the last `forward`'s outputs."""
    gradients, hidden, width = net.parameters[GRADIENT], layers.hidden, layers.hidden.shape[1]
    second, of_bias, of_second = (
        net.parameters[VALUE, net.inputs + 1 :],
        gradients[net.inputs],
        gradients[net.inputs + 1 :],
    )
    gradients[net.inputs :] = 0
    for n in range(samples):
        for at in range(0, width, LANES):
            active, of_active = load(hidden, n * width + at), broadcast(0)
            for output in range(net.outputs):
                cell = output * width + at
                of_active = fma(load(second, cell), out_gradients[n, output], of_active)
                store(of_second, cell, fma(active, out_gradients[n, output], load(of_second, cell)))
            store(hidden, n * width + at, where_positive(active, of_active))
        add_scaled(of_bias, hidden[n], 1.0)
    multiply(layers.x.T, hidden, gradients, net.inputs, samples)


@kernel
def input_gradients(net: Network, layers: Activations, sample: int, out: Array) -> None:
    """The gradient of one sample's leading inputs, after `backward`."""
    for k in range(len(out)):
        out[k] = dot(layers.hidden[sample], net.parameters[VALUE, k])


@kernel
def scorer_forward(scorer: Scorer, layers: Activations, samples: int) -> None:
    forward(scorer.net, layers, samples)
    for n in range(samples):
        layers.out[n, 0] += dot(layers.x[n], scorer.linear[VALUE])


@kernel
def scorer_backward(scorer: Scorer, layers: Activations, samples: int) -> None:
    """Sets the parameters' gradients. The caller has replaced each output with its gradient."""
    backward(scorer.net, layers, samples, layers.out)
    scorer.linear[GRADIENT] = 0
    for n in range(samples):
        add_scaled(scorer.linear[GRADIENT], layers.x[n], layers.out[n, 0])


@inlined
def scorer_step(scorer: Scorer, learning_rate: float, step: int) -> None:
    adam(scorer.net.parameters, learning_rate, step)
    adam(scorer.linear, learning_rate, step)
