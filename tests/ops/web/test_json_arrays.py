import asyncio
import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrecall.ops.web import json_arrays

TEXT = st.text('\\",[]{}a', max_size=6)
VALUES = st.recursive(TEXT | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=8)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(VALUES, min_size=2, max_size=6), st.integers(1, 9))
def test_members_are_counted_exactly_wherever_the_chunks_end(values, chunk_bytes):
    array = json.dumps(values).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_arrays, "CHUNK_BYTES", chunk_bytes)
        assert [json.loads(bytes(one)) for one in asyncio.run(json_arrays.members(array, len(values)))] == values
        assert asyncio.run(json_arrays.members(array, len(values) - 1)) is None


def test_millions_of_tiny_members_are_refused_in_less_memory_than_they_came_in():
    array = b"[" + b"0," * 8_000_000 + b"0]"
    tracemalloc.start()
    try:
        assert asyncio.run(json_arrays.members(array, 100_000)) is None
        assert tracemalloc.get_traced_memory()[1] < len(array)
    finally:
        tracemalloc.stop()
