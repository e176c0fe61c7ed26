import numpy as np
import pytest

from freshrecall.models.records import ItemRecord, Request
from freshrecall.models.store.features import MAX_TOKENS, TOKEN_BYTES, parse_features
from freshrecall.ops.testing.engines import engine_with


def shared(a, b):
    return len({*parse_features({"f": a}, "").tokens} & {*parse_features({"f": b}, "").tokens})


@pytest.mark.parametrize(
    ("value", "near", "far"),
    [
        (59.0, 58.5, 400.0),
        ("1994", "1995", "1931"),
        (1_767_225_600, 1_767_235_600, 1_700_000_000),
        ("Red trail shoes", "red ROAD shoes", "Blue tent"),
        (["a", "b"], ["b", "c"], ["d"]),
    ],
)
def test_near_values_share_more_tokens_than_far_ones(value, near, far):
    assert shared(value, near) > shared(value, far)


def test_tokens_are_bounded_of_unit_length_and_independent_of_order():
    features = {"text": " ".join(f"word{n}" for n in range(500)), "long": "é" * 900, "category": "shoes"}
    parsed = parse_features(features, "")
    assert parsed[:3] == parse_features(dict(reversed(features.items())), "")[:3]
    assert len(parsed.tokens) == MAX_TOKENS
    assert "category=shoes" in parsed.tokens
    assert max(len(token.encode()) for token in parsed.tokens) <= TOKEN_BYTES
    assert np.linalg.norm(parsed.weights) == pytest.approx(1)


@pytest.mark.parametrize("size", [8, 384])
def test_supplied_vectors_decide_what_is_similar(size):
    random, engine = np.random.default_rng(0), engine_with("content")
    centres = random.normal(size=(10, size))
    vectors = centres[np.arange(200) % 10] + 0.2 * random.normal(size=(200, size))
    engine.change([ItemRecord(str(n), {"embedding": vector.tolist()}) for n, vector in enumerate(vectors)])
    assert {int(item) % 10 for item in engine.similar("3", Request(k=15)).items} == {3}
