import json
import random

import pytest

from freshrecall.streams.files.columns import FileOptions
from freshrecall.streams.files.log import Log

DRAW = random.Random(0)
ROWS = [(f"u{user}", item) for user in range(30) for item in DRAW.sample(range(5, 3000), 20)]
ORDERS = {
    "by user and number": sorted(ROWS),
    "by user and text": sorted(ROWS, key=lambda row: (row[0], str(row[1]))),
    "downwards": sorted(ROWS, reverse=True),
    "by item": sorted(ROWS, key=lambda row: row[1]),
}


def pairs(read, rows, header="user,item", **options):
    records, _ = read(header + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows), **options)
    return [(record[0], int(record[1])) for record in records]


@pytest.mark.parametrize("order", ORDERS)
def test_a_log_with_no_times_that_is_sorted_by_id_is_shuffled(read, order):
    given = pairs(read, ORDERS[order])
    assert sorted(given) == sorted(ROWS)
    ones = [item for user, item in given if user == "u1"]
    assert 4 < sum(map(int.__lt__, ones, ones[1:])) < 15
    assert pairs(read, ORDERS[order]) == given
    assert pairs(read, ORDERS[order], keep_order=True) == ORDERS[order]


def test_a_log_with_times_or_with_an_order_of_its_own_is_left_alone(read):
    assert pairs(read, ROWS) == ROWS
    assert pairs(read, [(*row, 1_700_000_000 + n) for n, row in enumerate(sorted(ROWS))], "user,item,ts") == sorted(
        ROWS
    )
    funnel = [(f"u{user}", step) for user in range(200) for step in (1, 2, 3)]
    assert pairs(read, funnel) == funnel


def test_shuffled_events_keep_their_contexts_and_cross_no_other_record(tmp_path):
    lines = [{"user": user, "item": item, "context": {"of": item}} for user, item in sorted(ROWS)]
    lines.insert(300, {"type": "forget", "user": "u1"})
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
    with Log() as log:
        log.add_file(tmp_path / "log.jsonl", FileOptions())
        before, _, after = [record for batch in log.batches() for record in batch]
    assert sorted(zip(before.users, map(int, before.items), strict=True)) == sorted(ROWS)[:300]
    assert [context["of"] for context in after.contexts] == list(map(int, after.items))
