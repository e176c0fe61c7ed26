"""A network of one hidden layer, with Adam. The blend, the towers and the rescorers all use it.

Rows are samples. Every width is a multiple of `LANES`, and every matrix has its rows padded to a multiple of 4.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from freshrecall.state.jit.kernel import inlined, kernel
from freshrecall.state.jit.simd import LANES, exp2, larger, load, peak, root, spread, store, total, where_positive
from freshrecall.state.tables.arrays import Array, zeros

_VALUE, _GRADIENT, _MEAN, _SQUARE = range(4)


class Network(NamedTuple):
    """`parameters[kind, row]` is a hidden-wide row of values, gradients or Adam's moments.

    Its rows: one per input, then the bias, then one per output.
    """

    parameters: Array
    hidden: Array  # activations; `backward` turns them into their gradients
    inputs: int
    outputs: int


class Scorer(NamedTuple):
    """A network with one output, plus a linear path."""

    net: Network
    linear: Array  # values, gradients and Adam's moments


def initial_parameters(inputs: int, hidden: int, outputs: int, seed: int, output_scale: float) -> Array:
    parameters = zeros((4, inputs + 1 + outputs, hidden))
    # The legacy generator, because numpy promises that its stream never changes.
    parameters[_VALUE] = np.random.RandomState(seed).standard_normal(parameters.shape[1:])
    parameters[_VALUE, :inputs] *= inputs**-0.5
    parameters[_VALUE, inputs] = 0
    parameters[_VALUE, inputs + 1 :] *= output_scale * hidden**-0.5
    return parameters


def network(parameters: Array, inputs: int, samples: int) -> Network:
    _, rows, hidden = parameters.shape
    return Network(parameters, zeros((samples + 4, hidden)), inputs, rows - inputs - 1)


@kernel
def multiply(a: Array, b: Array, out: Array, rows: int, inner: int) -> None:
    """out[:rows] = a[:rows, :inner] @ b[:inner]. Four rows at a time stay in registers."""
    width = b.shape[1]
    for row in range(0, rows, 4):
        r0, r1, r2, r3 = np.uint64(row), np.uint64(row + 1), np.uint64(row + 2), np.uint64(row + 3)
        for column in range(0, width, LANES):
            s0 = s1 = s2 = s3 = spread(0)
            for k in range(inner):
                lanes, at = load(b, k * width + column), np.uint64(k)
                s0 += lanes * a[r0, at]
                s1 += lanes * a[r1, at]
                s2 += lanes * a[r2, at]
                s3 += lanes * a[r3, at]
            store(out, row * width + column, s0)
            store(out, (row + 1) * width + column, s1)
            store(out, (row + 2) * width + column, s2)
            store(out, (row + 3) * width + column, s3)


@inlined
def dot(a: Array, b: Array) -> float:
    lanes = spread(0)
    for at in range(0, len(a), LANES):
        lanes += load(a, at) * load(b, at)
    return total(lanes)  # type: ignore[no-any-return]


@inlined
def add_scaled(target: Array, source: Array, scale: float) -> None:
    for at in range(0, len(target), LANES):
        store(target, at, load(target, at) + load(source, at) * scale)


@inlined
def set_scaled(target: Array, source: Array, scale: float) -> None:
    for at in range(0, len(target), LANES):
        store(target, at, load(source, at) * scale)


@kernel
def forward(net: Network, x: Array, samples: int, out: Array) -> None:
    """out = relu(x @ first + bias) @ second.T"""
    values, width = net.parameters[_VALUE], net.hidden.shape[1]
    multiply(x, values, net.hidden, samples, net.inputs)
    for n in range(samples):
        for at in range(0, width, LANES):
            active = larger(load(net.hidden, n * width + at) + load(values, net.inputs * width + at), 0)
            store(net.hidden, n * width + at, active)
        for o in range(net.outputs):
            out[n, o] = dot(net.hidden[n], values[net.inputs + 1 + o])


@kernel
def backward(net: Network, x: Array, samples: int, slopes: Array) -> None:
    """Sets the parameters' gradients from those of the last `forward`'s outputs."""
    values, gradients, width = net.parameters[_VALUE], net.parameters[_GRADIENT], net.hidden.shape[1]
    gradients[net.inputs :] = 0
    for n in range(samples):
        for at in range(0, width, LANES):
            active, slope = load(net.hidden, n * width + at), spread(0)
            for o in range(net.outputs):
                second = (net.inputs + 1 + o) * width + at
                slope += load(values, second) * slopes[n, o]
                store(gradients, second, load(gradients, second) + active * slopes[n, o])
            store(net.hidden, n * width + at, where_positive(active, slope))
        add_scaled(gradients[net.inputs], net.hidden[n], 1.0)
    multiply(x.T, net.hidden, gradients, net.inputs, samples)


@kernel
def input_slopes(net: Network, sample: int, out: Array) -> None:
    """The gradient of one sample's inputs, after `backward`."""
    for k in range(len(out)):
        out[k] = dot(net.hidden[sample], net.parameters[_VALUE, k])


@kernel
def logits(scorer: Scorer, x: Array, samples: int, out: Array) -> None:
    forward(scorer.net, x, samples, out)
    for n in range(samples):
        out[n, 0] += dot(x[n], scorer.linear[_VALUE])


@kernel
def scorer_gradients(scorer: Scorer, x: Array, samples: int, slopes: Array) -> None:
    backward(scorer.net, x, samples, slopes)
    scorer.linear[_GRADIENT] = 0
    for n in range(samples):
        add_scaled(scorer.linear[_GRADIENT], x[n], slopes[n, 0])


@kernel
def softmax(values: Array, size: int) -> None:
    """In place. Needs `LANES` spare cells."""
    store(values, size, spread(-1e30))
    highest, mass = spread(-1e30), spread(0)
    for at in range(0, size, LANES):
        highest = larger(highest, load(values, at))
    shift = peak(highest)
    for at in range(0, size, LANES):
        store(values, at, exp2((load(values, at) - shift) * 1.442695))
        mass += load(values, at)
    scale = 1 / total(mass)
    for at in range(0, size, LANES):
        store(values, at, load(values, at) * scale)


@kernel
def adam(parameters: Array, rate: float, step: int) -> None:
    """One step, counted from 1, on an array whose first axis is value, gradient and the two moments."""
    size = parameters.size // 4
    rate *= np.sqrt(1 - 0.999 ** float(step)) / (1 - 0.9 ** float(step))
    for at in range(0, size, LANES):
        gradient = load(parameters, _GRADIENT * size + at)
        # The tiny constants keep idle moments clear of subnormal numbers, which are slow.
        mean = load(parameters, _MEAN * size + at) * 0.9 + gradient * 0.1 + 1e-20
        square = load(parameters, _SQUARE * size + at) * 0.999 + gradient * gradient * 0.001 + 1e-20
        store(parameters, _MEAN * size + at, mean)
        store(parameters, _SQUARE * size + at, square)
        store(parameters, at, load(parameters, at) - mean * rate / (root(square) + 1e-8))
