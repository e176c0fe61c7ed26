"""A stored engine opens whole, or is refused by name. No array starts empty in silence."""

import json

import numpy as np
import pytest

from freshrecall.models.channel_names import BUILT_IN, RESERVED
from freshrecall.models.engine import Engine
from freshrecall.models.settings import ModelSettings
from freshrecall.ops.testing.engines import ask, engine_with, feed, mixed_records, shop_engine
from freshrecall.state.errors import FreshrecallError
from freshrecall.state.storage.saved import Saved
from freshrecall.state.tables.inventory import digest_of, owner_of
from freshrecall.streams.journal.header import open_state
from tests.support.stored import SAMPLE, stored_engine


def opened(saved):
    header, arrays = open_state(saved)
    return Engine(header.settings, arrays)


def test_an_engine_stored_in_format_1_opens_whole_and_answers_as_it_did(tmp_path):
    saved, then = stored_engine(tmp_path), json.loads((SAMPLE / "engine.json").read_text())
    assert digest_of(saved) == then["digest"]
    engine = opened(saved)
    assert engine.blend.returning.carried_over
    assert [entry.item for entry in engine.history(then["user"])] == then["history"]
    for name in ("itemcf", "usercf", "youtube", "two_tower"):  # the others now score by other formulas
        answer = ask(engine, then["user"], channels=[name], k=5, ts=engine.stats().clock + 1000)
        assert answer.scores == pytest.approx(then["scores"][name], rel=0.02), name
    arrays = engine.arrays()
    for name in ("mf", "fm", "ffm", "nfm", "ncf"):
        for table in ("users", "items"):
            assert np.array_equal(arrays[f"{name}.{table}.vectors"], saved[f"{name}.{table}.vectors"])
    feed(engine, mixed_records(2, 1500))
    assert engine.seq == then["seq"] + 1500


@pytest.mark.parametrize("name", ["seen.cells", "trending.heat", "blend.memory", "fm.items.vectors"])
def test_a_state_of_format_1_that_lacks_an_array_is_refused(tmp_path, name):
    saved = stored_engine(tmp_path)
    with pytest.raises(FreshrecallError, match=f"lacks the array {name}"):
        opened(Saved(saved.header, {n: spec for n, spec in saved.specs.items() if n != name}, saved.pages, 1))


def test_every_array_is_missed_by_name():
    arrays = shop_engine(count=100)[0].arrays()
    for name in arrays:
        with pytest.raises(FreshrecallError, match=f"lacks the array {name}"):
            engine_with(saved={other: array for other, array in arrays.items() if other != name})


@pytest.mark.parametrize("name", ["itemcf.older_name", "blend.older_name", "mf.items.vectors", "nobody"])
def test_an_array_that_nothing_takes_is_refused_by_name(name):
    with pytest.raises(FreshrecallError, match=f"does not know: {name}"):
        engine_with(saved=engine_with().arrays() | {name: np.zeros(1)})


def test_an_array_of_another_type_or_length_is_refused_by_name():
    arrays = engine_with().arrays()
    for changed in (arrays["trending.mix"].astype(float), arrays["trending.mix"][:-1]):
        with pytest.raises(FreshrecallError, match=r"array trending\.mix .* does not fit"):
            engine_with(saved=arrays | {"trending.mix": changed})


def test_no_channel_can_take_a_name_that_arrays_inputs_or_settings_use():
    engine = engine_with(*BUILT_IN)
    inputs = [name.decode() for name in engine.blend.columns.names.tolist()]
    taken = {*map(owner_of, [*engine.arrays(), *inputs]), *ModelSettings.__struct_fields__}
    assert taken - BUILT_IN.keys() == RESERVED
