import pytest

from freshrecall.models.records import ItemRecord, Merge, UserRecord
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.folders import files_in
from freshrecall.streams.wire.types import WireSettings
from tests.streams.files.samples import FORMS, lines


def test_recbole_headers_give_names_and_types(read, tmp_path):
    header = "item_id:token\tclass:token_seq\tyear:token\tprice:float\tvector:float_seq\n"
    records, _ = read(header + "1\tComedy\t1995\t2\t0.5 1.5\n2\tComedy Drama\t\t\t\n", "films.item")
    assert records == [
        ItemRecord("1", {"class": ["Comedy"], "year": "1995", "price": 2, "vector": [0.5, 1.5]}),
        ItemRecord("2", {"class": ["Comedy", "Drama"]}),
    ]
    (tmp_path / "films.inter").touch()
    assert files_in(tmp_path) == [(tmp_path / "films.item", "items"), (tmp_path / "films.inter", None)]


@pytest.mark.parametrize("stray", ["ask", "05", "on|off", "[tbc]", "31.01.2024", "TRUE"])
@pytest.mark.parametrize("name", ["price", "x"])
def test_one_stray_cell_leaves_the_other_prices_numbers_and_is_reported(read, name, stray):
    records, summary = read(f"item,{name}\na,{stray}\nb,9.50\nc,12.25 EUR\n")
    assert [record.features[name] for record in records] == [stray, 9.5, 12.25]
    assert summary.notes == [f"`{name}` holds numbers, but 1 stayed text, such as '{stray}' in line 2"]


@pytest.mark.parametrize("units", [";EUR;kg", "-;(€);[kg]", "id;€ per piece;"])
def test_a_row_of_units_is_left_out(read, units):
    records, summary = read(f"item;price;weight\n{units}\na;9,50;2\n")
    assert records == [ItemRecord("a", {"price": 9.5, "weight": 2})]
    assert summary.refusals()[1:] == ["  line 2: the row gives the columns' units"]


@pytest.mark.parametrize("form", FORMS)
def test_a_table_sent_as_patches_removes_a_feature_whose_cell_is_empty(read, form):
    records, _ = read(form([{"sku": "a", "price": 9}, {"sku": "b", "price": None}]), patch=True)
    assert records == [ItemRecord("a", patch={"price": 9}), ItemRecord("b", patch={"price": None})]


def test_records_in_json_are_patches_by_their_field_or_by_the_option(read):
    patch = [ItemRecord("a", patch={"price": 9})]
    assert read(lines([{"item": "a", "patch": {"price": 9}}]))[0] == patch
    assert read(lines([{"type": "item", "item": "a", "features": {"price": 9}}]), patch=True)[0] == patch
    assert read(lines([{"type": "merge", "from": "g", "user": "u"}]))[0] == [Merge("g", "u")]


@pytest.mark.parametrize(
    ("record", "hint"),
    [
        ({"type": "froget", "user": "a"}, "did you mean `forget`"),
        ({"type": "itme", "item": "a", "price": 5}, "did you mean `item`"),
        ({"type": "product", "item": "a", "features": {}}, "not one of"),
        ({"type": "delete", "user": "a"}, "not one of"),
    ],
)
@pytest.mark.parametrize("others", [[], [{"user": "b", "age": 3}], [{"user": "b", "item": "i"}]])
def test_a_mistyped_type_is_refused(read, record, hint, others):
    records, summary = read(lines([record, *others]))
    assert (len(records), summary.causes) == (len(others), {"unknown_type": 1})
    assert hint in summary.examples[0].detail


def test_type_can_still_be_a_feature(read):
    rows = [{"sku": 1, "type": "stem", "price": 2}, {"sku": 2, "type": "vase", "price": 3}]
    assert [record.features["type"] for record in read(lines(rows))[0]] == ["stem", "vase"]
    assert "give --as users" in read(lines([{"user": "a", "type": "gold"}]))[1].examples[0].detail
    assert read(lines([{"user": "a", "type": "gold"}]), role="users")[0] == [UserRecord("a", {"type": "gold"})]


def test_a_flag_for_id_as_the_item_wins_over_a_field_named_item_and_the_setting_does_not(read):
    content = lines([{"user": "u", "id": "a", "item": "b"}])
    assert read(content, item="id")[0][0][1] == "a"
    assert read(content, wire=WireSettings(item="id"))[0][0][1] == "b"


@pytest.mark.parametrize("content", ["1,Kettle,20\n2,Tent,90\n", "1,Kettle,20\n2,Book,9.99\n3,Tent,90\n"])
def test_a_catalogue_with_no_header_is_refused_with_the_remedy(read, content):
    with pytest.raises(FreshrecallError, match="--items-columns"):
        read(content, role="items")
