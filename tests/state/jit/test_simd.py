import numba
import numpy as np

from freshrecall.state.jit.simd import LANES, exp2, integer_dots, load, log2, store


@numba.njit
def powers_and_logs(x, powers, logs):
    for at in range(0, len(x), LANES):
        store(powers, at, exp2(load(x, at)))
        store(logs, at, log2(load(powers, at)))


@numba.njit
def dots_from_second_row(codes, query, out):
    store(out, 0, integer_dots(codes, 1, query))


def test_exp2_and_log2_are_as_close_as_they_say():
    x = np.linspace(-60, 100, 16_000, dtype=np.float32)
    powers, logs = np.empty_like(x), np.empty_like(x)
    powers_and_logs(x, powers, logs)
    assert np.abs(powers / np.exp2(x.astype(float)) - 1).max() < 4e-6
    assert np.abs(logs - x).max() < 2e-3


def test_integer_dot_products_are_exact_and_in_order():
    random, out = np.random.default_rng(0), np.zeros(LANES, np.float32)
    codes, query = random.integers(-127, 128, (17, 32), np.int8), random.integers(-16383, 16384, 32, np.int16)
    dots_from_second_row(codes, query, out)
    assert list(out) == list((codes[1:].astype(int) @ query).astype(np.float32))
