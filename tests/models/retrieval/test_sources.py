import numpy as np
import pytest

from freshrecall.models.pool.candidates import MAX_CHANNELS
from freshrecall.models.retrieval.sources import SourceNames


@pytest.mark.parametrize("count", [1, 4, 12, 13, 24, MAX_CHANNELS])
def test_each_bit_gives_its_channels_name_in_order(count):
    names = [f"channel_{n}" for n in range(count)]
    sources = np.random.default_rng(count).integers(0, 1 << count, (7, 50))
    expected = [[tuple(name for n, name in enumerate(names) if bits >> n & 1) for bits in row] for row in sources]
    assert SourceNames(names).of(sources).tolist() == expected
