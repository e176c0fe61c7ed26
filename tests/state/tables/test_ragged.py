import numpy as np
import pytest

from freshrecall.state.tables.inventory import Inventory
from freshrecall.state.tables.ragged import ragged, read_row, resize, set_row


def test_a_row_that_would_pass_the_arenas_end_is_refused_and_nothing_changes():
    inventory = Inventory()
    rows = ragged(inventory, "t", np.int32, 3, lambda: 3, most=10)
    set_row(rows, 1, np.arange(5, dtype=np.int32))
    before = {name: array.tobytes() for name, array in inventory.views().items()}
    with pytest.raises(MemoryError, match="arena is full"):
        resize(rows, 1, len(rows.cells) - 5, 0)
    assert {name: array.tobytes() for name, array in inventory.views().items()} == before
    resize(rows, 1, len(rows.cells) - 6, 0)  # the last cell stays free, as the zero that others are copied from
    assert list(read_row(rows, 1)[:6]) == [0, 1, 2, 3, 4, 0]
