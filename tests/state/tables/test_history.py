import numpy as np
import pytest

from freshrecall.state.jit.kernel import kernel
from freshrecall.state.tables import history
from freshrecall.state.tables.ragged import read_row, single_row

TIE = 1 << 25


@kernel
def enter(rows, item: int, seconds: int, may_tie: bool):
    at = history.position(history.row_of(rows, 0), item)
    history.remember(rows, 0, at, history.entry_of(item, 1, seconds), may_tie, 1000)


def visits(rows):
    found = []
    for entry, item, _, seconds in zip(read_row(rows, 0), *history.unpack(read_row(rows, 0)), strict=True):
        if not entry & TIE:
            found.append((seconds, set()))
        assert found[-1][0] == seconds
        found[-1][1].add(item)
    return found


@pytest.mark.parametrize("seed", range(5))
def test_entries_lie_in_time_order_and_visits_stay_whole_through_moves_and_removals(seed):
    rows, times, random = single_row(np.zeros(100, np.int64)), {}, np.random.default_rng(seed)
    for _ in range(400):
        if random.random() < 0.9:
            item, seconds = int(random.integers(1, 40)), int(random.integers(12))
            enter(rows, item, seconds, True)
            times[item] = seconds
        else:
            dropped = random.random(40) < 0.2
            history.drop_items(rows, np.zeros(1, np.int32), dropped.astype(np.int64), np.zeros(1, np.int64))
            times = {item: seconds for item, seconds in times.items() if not dropped[item]}
        assert visits(rows) == [(at, {item for item in times if times[item] == at}) for at in sorted({*times.values()})]


def test_a_visit_is_stored_alike_in_whatever_order_it_arrives():
    stored = []
    for items in (range(1, 30), range(29, 0, -1)):
        rows = single_row(np.zeros(100, np.int64))
        for item in items:
            enter(rows, item, 7, True)
        stored.append(history.unpack(read_row(rows, 0))[0].tolist())
    assert stored[0] == stored[1]
    assert abs(np.corrcoef(stored[0], range(29))[0, 1]) < 0.5
