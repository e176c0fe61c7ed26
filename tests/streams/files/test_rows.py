from decimal import Decimal

import pyarrow as pa
import pytest

from freshrecall.models.records import ItemRecord, UserRecord
from tests.streams.files.samples import lines


def test_feature_tables_in_any_format_become_item_and_user_records(read):
    row = {"id": 1, "price": Decimal("9.50"), "size": {"eu": 42}, "vector": [0.5, 1.5], "gone": float("nan")}
    features = {"price": 9.5, "size.eu": 42, "vector": [0.5, 1.5]}
    assert read(pa.Table.from_pylist([row]), "products.parquet")[0] == [ItemRecord("1", features)]
    assert read(lines([{"sku": 1, **features}]), "feed.jsonl")[0] == [ItemRecord("1", features)]
    assert read(lines([{"item": 1, "features": features}]), "feed.jsonl")[0] == [ItemRecord("1", features)]
    assert read("user_id,age,country\nu,30,NA\n")[0] == [UserRecord("u", {"age": 30, "country": "NA"})]
    assert read("item,user\n1,owner\n", role="items")[0] == [ItemRecord("1", {"user": "owner"})]
    assert read("item,hidden\n1,true\n")[0] == [ItemRecord("1", hidden=True)]


@pytest.mark.parametrize(
    ("ids", "taken"), [(("e1", "e2", "e1"), True), (("1", "2", "3"), False), (("o1", "o1", "o2"), False)]
)
def test_a_column_named_id_marks_retries_only_if_it_identifies_events(read, ids, taken):
    rows = (f"{event_id},u,{item}\n" for event_id, item in zip(ids, "aba", strict=True))
    assert ("id=id" in read("id,user,item\n" + "".join(rows))[1].columns) == taken
