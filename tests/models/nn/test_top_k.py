import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrecall.models.nn.top_k import argsort_descending, top_k

score = st.one_of(st.sampled_from([0.0, 1.0, -1.0]), st.integers(-(10**6), 10**6).map(lambda n: n / 1024))


@settings(deadline=None, derandomize=True, max_examples=300)
@given(st.lists(score, min_size=1, max_size=120), st.integers(1, 60))
def test_top_and_rank_agree_with_a_stable_sort(values, count):
    scores, out = np.array(values + [np.nan] * 16, np.float32), np.zeros(200, np.int32)
    expected = np.argsort(-scores[: len(values)], kind="stable")
    assert list(out[: top_k(scores, len(values), count, count, out)]) == sorted(expected[:count])
    argsort_descending(scores, len(values), out)
    assert list(out[: len(values)]) == list(expected)


def test_top_tells_apart_scores_of_any_magnitude():
    scores = np.append(10.0 ** np.random.default_rng(0).permutation(np.arange(-30, 10)), [0] * 16).astype(np.float32)
    out = np.zeros(64, np.int32)
    assert set(out[: top_k(scores, 40, 38, 38, out)]) == set(np.argsort(-scores)[:38])
