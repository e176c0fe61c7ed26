import numpy as np

from freshrecall.models.store import names
from freshrecall.state.tables.ids import IdTable
from freshrecall.state.tables.inventory import Inventory


def test_rows_that_share_a_slot_or_change_hands_get_their_own_ids(monkeypatch):
    monkeypatch.setattr(names, "_MOST_KEPT", 8)
    table, draw = IdTable(Inventory(), "items", 100, 100, 20), np.random.default_rng(0)
    kept = names.ItemNames(table)
    for step in range(50):
        kept.forget(table.add([f"{step} {n}" for n in range(3)])[0])
        table.release(gone := draw.choice(table.held(), 2, replace=False))
        kept.forget(gone)
        rows = draw.integers(0, table.used() + 2, (3, 5))
        assert kept[rows].tolist() == [[name or None for name in table.names(row)] for row in rows]
        assert kept[int(rows[0, 0])] == (table.names(rows[0])[0] or None)
