import numpy as np
import pytest

from freshrecall.models.filters import column as columns
from freshrecall.models.store.facets import FACET
from freshrecall.state.tables.bitmaps import flags_of, new_bitmap
from freshrecall.state.tables.inventory import Inventory
from freshrecall.state.tables.ragged import ragged, set_row

NAME, ROWS = 7, 30_000


@pytest.mark.parametrize("distinct", [2, 300, 10**9])
def test_stretches_give_exactly_their_items_through_edits_and_growth(distinct, monkeypatch):
    monkeypatch.setattr(columns, "_MAX_CHANGED", 2000)
    random, used = np.random.default_rng(distinct), ROWS - 3000
    facets, keys = ragged(Inventory(), "f", FACET, ROWS, lambda: ROWS, 10 * ROWS), np.full((ROWS, 3), -1)

    def edit(rows):
        keys[rows] = np.where(random.random((len(rows), 3)) < 0.5, random.integers(distinct, size=(len(rows), 3)), -1)
        for row in rows.tolist():
            set_row(facets, row, np.array([(NAME + (key < 0), abs(key)) for key in keys[row].tolist()], FACET))

    edit(np.arange(used))
    column = columns.new_column(facets, NAME, used)
    assert len(column.tree) == 64
    for _ in range(30):
        for count in (0, 1, 1, 3):
            bounds = np.sort(random.integers(distinct, size=(count, 2)), axis=1)
            columns.select(column, bounds.astype(np.uint64), found := new_bitmap(used))
            wanted = ((keys[:used, :, None] >= bounds[:, 0]) & (keys[:used, :, None] <= bounds[:, 1])).any((1, 2))
            assert (flags_of(found, used) == wanted).all()
        used += 100
        edit(rows := random.choice(used, 300, replace=False).astype(np.int32))
        column = columns.updated(column, facets, NAME, used, rows)
