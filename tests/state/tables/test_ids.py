import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrecall.state.tables.ids import IdTable
from freshrecall.state.tables.inventory import Inventory

ids = st.text(st.characters(exclude_characters="\0", codec="utf-8"), min_size=1, max_size=3)


def table(inventory):
    return IdTable(inventory, "t", 20_000, 0, 16)


@settings(deadline=None, derandomize=True, max_examples=60)
@given(st.lists(st.tuples(st.booleans(), st.lists(ids, min_size=1, max_size=30)), max_size=12))
def test_rows_follow_a_dictionary_through_adding_releasing_and_reloading(steps):
    inventory = Inventory()
    subject, rows = table(inventory), {}
    for adding, names in steps:
        if adding:
            given_rows, created = subject.add(names)
            assert [names[at] for at in created] == [name for name in dict.fromkeys(names) if name not in rows]
            assert [rows.setdefault(name, row) for name, row in zip(names, given_rows, strict=True)] == list(given_rows)
        elif held := list(rows)[:: len(names)]:
            subject.release(np.array([rows.pop(name) for name in held]))
            assert not subject.rows(held).any()
            subject.compact(always=True)
            inventory = Inventory(inventory.views())
            subject = table(inventory)
        assert len(set(rows.values())) == len(rows) == len(subject)
        assert [subject.find(name) for name in rows] == list(rows.values())
        assert subject.names(np.array(list(rows.values()), int)) == list(rows)


def test_many_similar_ids_get_rows_of_their_own_and_freed_rows_come_back_empty():
    subject, names = table(Inventory()), [f"{n:0{n % 7}d}" for n in range(20_000)]
    column = subject.column("t.column")
    rows, _ = subject.add(names)
    assert sorted(rows) == list(range(1, 20_001))
    column[rows] = 1
    subject.release(rows[::2])
    assert list(subject.rows(names[1::2])) == list(rows[1::2])
    reused, _ = subject.add([f"new {n}" for n in range(10_000)])
    assert sorted(reused) == sorted(rows[::2])
    assert not column[reused].any()


def test_an_id_with_nul_is_unknown_and_cannot_be_added():
    subject = table(Inventory())
    subject.add(["a"])
    assert subject.find("a\0b") == 0
    with pytest.raises(ValueError, match="NUL"):
        subject.add(["a\0b"])
