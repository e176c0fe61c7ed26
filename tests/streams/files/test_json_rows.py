import json

from freshrecall.models.records import NO_TIME, ItemRecord
from tests.streams.files.samples import EXPECTED, FIRST, OBJECTS, lines


def test_a_bad_json_line_costs_only_itself(read):
    content = lines(OBJECTS[:1]).encode() + b'\n{"userId": "\xff", "movieId": 1}\n{"cut\n' + lines(OBJECTS[1:]).encode()
    records, summary = read(content)
    assert records == EXPECTED
    assert [(reject.position, reject.cause) for reject in summary.examples] == [(3, "not_json"), (4, "not_json")]


def test_one_odd_row_does_not_change_how_the_others_are_read(read):
    clicks = [{"user": "u", "item": n, "ts": FIRST + n} for n in range(3)]
    records, summary = read(lines([clicks[0] | {"ts": "01/02/2024"}, clicks[0] | {"type": "clik"}, *clicks]))
    assert records == [("u", str(n), "click", FIRST + n) for n in range(3)]
    assert summary.causes == {"bad_time": 1, "unknown_type": 1}
    assert read(lines([{"user": "u", "item": "i", "type": "Like"}]))[0] == [("u", "i", "like", NO_TIME)]


def test_bad_rows_of_a_catalogue_are_numbered_by_line_or_by_place_in_the_array(read):
    rows = [{"sku": 1, "size": 2}, {"size": 3}, {"sku": 4, "hidden": "yes"}]
    for content, place in (("\n" + lines(rows), "line 3"), (json.dumps(rows, indent=1), "record 2")):
        records, summary = read(content)
        assert records == [ItemRecord("1", {"size": 2}), ItemRecord("4", hidden=True)]
        assert summary.refusals()[1:] == [f"  {place}: `item` is missing"]
