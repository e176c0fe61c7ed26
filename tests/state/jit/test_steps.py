import gc
import weakref
from typing import NamedTuple

import numpy as np
import pytest

from freshrecall.state.jit.kernel import kernel
from freshrecall.state.jit.steps import Bound, Stages


class Inner(NamedTuple):
    on: bool
    pair: tuple
    scale: float


class Outer(NamedTuple):
    rows: np.ndarray
    inner: Inner
    matrix: np.ndarray


@kernel
def gather(outer, out, number: int):
    inner = outer.inner
    out[0] = inner.on * (outer.rows[1].x + inner.pair[0] * inner.pair[1]) * inner.scale + outer.matrix[1, 2] + number


@kernel
def double(out):
    if out[0] < 0:
        raise ValueError("negative")
    out[0] *= 2


def test_steps_get_their_arguments_and_number_and_run_in_order():
    rows = np.array([(1, 2), (3, 4)], np.dtype([("w", "i1"), ("x", "i8")], align=True))
    outer, out, seen = Outer(rows, Inner(True, (5, 6), 0.5), np.arange(24.0).reshape(4, 6)[::2]), np.zeros(1), []
    stages = Stages([[], [Bound(gather, outer, out), lambda n: seen.append((n, out[0])), Bound(double, out)]])
    stages.run(0)
    stages.run(1, 100)
    assert (seen, out[0]) == ([(100, (4 + 30) * 0.5 + 14 + 100)], 262)


def test_a_failure_comes_out_as_itself_and_stops_the_stage():
    out, after = np.full(1, -1.0), []
    stages = Stages([[Bound(double, out), after.append], [lambda n: 1 / n, after.append]])
    with pytest.raises(ValueError, match="negative"):
        stages.run(0)
    with pytest.raises(ZeroDivisionError):
        stages.run(1)
    stages.run(1, 7)
    assert after == [7]


def test_arguments_live_as_long_as_their_stages_and_no_longer():
    out = np.ones(1)
    stages, alive = Stages([[Bound(double, out), out.fill]]), weakref.ref(out)
    gc.disable()
    try:
        del out
        assert alive() is not None
        del stages
        assert alive() is None
    finally:
        gc.enable()
