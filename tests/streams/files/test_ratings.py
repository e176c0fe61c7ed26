"""Ratings and quantities, and the report on kinds."""

import pytest

from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.files.summary import COUNTED_KINDS, SHOWN_KINDS
from freshrecall.streams.files.tables import CHUNK_ROWS
from freshrecall.streams.wire.types import WireSettings
from tests.streams.files.samples import FIRST, FORMS


def log(name, values, **more):
    return [{"user": "u", "item": str(n), name: value, **more} for n, value in enumerate(values)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("ratings", "disliked", "options"),
    [
        ([1, 2, 3, 4, 5, None], [1, 2], {}),
        ([0.5, 2.0, 2.5, 5.0], [0.5, 2], {}),
        ([1, 4, 5, 10], [1, 4], {}),
        ([0, 40, 41, 100], [0, 40], {}),
        ([0, 0, 0, 2, 9], [2], {}),
        ([-1, -1, 2, 9], [2], {}),
        ([-9.5, -2.0, -1.5, 8.0], [-9.5, -2], {}),
        ([-1, 0, 1], [-1], {}),
        ([0, 1], [0], {}),
        ([1, 1], [], {}),
        ([3, 4, 5], [3, 4], {"rating_scale": "1..10"}),
        ([3, 4, 5], [3, 4], {"rating_scale": "10"}),
        ([1, 5], [], {"rating": ""}),
    ],
)
def test_a_rating_in_the_lowest_two_fifths_is_a_dislike(events, form, ratings, disliked, options):
    found, summary = events(form(log("Rating", ratings)), **options)
    assert [row[2:] for row in found] == [("dislike" if one in disliked else "click", 1) for one in ratings]
    assert options.get("rating") == "" or f"which makes {len(disliked)}" in summary.notes[0]


def test_the_whole_column_settles_the_scale_and_a_stray_does_not(events):
    found, summary = events("user,item,rating\n" + "u,i,4\n" * CHUNK_ROWS + "u,i,9\n" * CHUNK_ROWS + "u,i,55\nu,i,ok\n")
    assert (found[0][2], found[-1][2], summary.causes) == ("dislike", "click", {"wrong_type": 2})
    assert "is 55, not a rating from 1 to 10" in summary.examples[0].detail


@pytest.mark.parametrize("ratings", [[3, 12, 20], [1500, 2100], [1, 2]])
def test_an_unusual_scale_is_asked_for(events, ratings):
    with pytest.raises(FreshrecallError, match=r"cannot tell the scale of `rating`.*--rating-scale"):
        events(FORMS[0](log("rating", ratings)))


@pytest.mark.parametrize("form", FORMS)
def test_a_rating_beside_a_view_or_in_words_is_not_the_users_opinion(events, form):
    rows = log("rating", [1, 5], kind="view") + log("rating", [1], kind="review")
    assert [row[2] for row in events(form(rows))[0]] == ["view", "view", "dislike"]
    assert [row[2] for row in events(form(log("rating", ["PG-13", "R"])))[0]] == ["click", "click"]


@pytest.mark.parametrize("form", FORMS)
def test_a_quantity_is_the_value_also_after_sorting_and_one_below_zero_is_reported(events, form):
    rows = [row | {"ts": FIRST - n} for n, row in enumerate(log("Quantity", [2, None, -1], kind="Transaction"))]
    found, summary = events(form(rows))
    assert [row[3] for row in found] == [-1, 1, 2]
    assert summary.readings({"purchase": 5}) == [
        "  2 transaction: purchase, weight 5",
        '  1 transaction with a value below 0: retract (--value-column "" leaves values unread)',
    ]
    for unread in ({"value": ""}, {"wire": WireSettings(value="")}):
        assert [row[3] for row in events(form(rows), **unread)[0]] == [1, 1, 1]
    assert events(form(log("seconds", [30])), value="seconds")[0][0][3] == 30


def test_quantities_and_ratings_are_read_as_spreadsheets_write_them(events):
    found, summary = events(
        "user;item;qty;stars\nu;a;1,5;1,5\nu;b;\N{MINUS SIGN}2;4,5\nu;c;some;5\nu;d;1 200;5\nu;e;(3);5\nu;f;4-;5\n"
    )
    assert [row[2:] for row in found] == [
        ("dislike", 1.5),
        ("click", -2),
        ("click", 1200),
        ("click", -3),
        ("click", -4),
    ]
    assert "must be a number" in summary.examples[0].detail


@pytest.mark.parametrize("form", FORMS)
def test_kinds_that_went_through_floats_are_renamed(events, form):
    found, _ = events(form(log("kind", [1.0, 2.0])), wire=WireSettings(kinds={"1": "view", "2": "cart"}))
    assert [row[2] for row in found] == ["view", "cart"]


def test_the_report_on_kinds_is_bounded(events):
    _, summary = events(FORMS[0](log("kind", [f"k{n}" for n in range(COUNTED_KINDS + 5)])))
    assert len(summary.kinds) == COUNTED_KINDS
    assert summary.readings({})[SHOWN_KINDS - 1 :] == [
        f"  1 k{SHOWN_KINDS - 1}: unknown, so positive, weight 1",
        f"  {COUNTED_KINDS + 5 - SHOWN_KINDS} of other kinds",
    ]
