import numpy as np

from freshrecall.state.storage.saved import LINE_BYTES
from freshrecall.streams.worker.agreement import SAMPLED_LINES, sample_digest


def test_a_sample_takes_a_fixed_number_of_lines_and_comes_round_to_every_one():
    stride = 50
    arrays = {"large": np.zeros((stride * SAMPLED_LINES, LINE_BYTES), np.uint8), "small": np.zeros(3)}
    before = [sample_digest(arrays, draw) for draw in range(stride)]

    def draws_that_differ():
        return sum(sample_digest(arrays, draw) != digest for draw, digest in enumerate(before))

    arrays["large"][1234, 7] = 1
    assert draws_that_differ() == 1
    arrays["small"][2] = 1
    assert draws_that_differ() == stride
