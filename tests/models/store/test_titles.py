import pytest

from freshrecall.models.engine import Engine
from freshrecall.models.records import Events, ItemRecord, Request
from freshrecall.models.settings import ModelSettings
from freshrecall.models.store.titles import STEP_BYTES, STEP_ROWS

FILLERS = 2 * STEP_ROWS


@pytest.fixture(scope="module")
def engine():
    engine = Engine(ModelSettings(channels=("itemcf",)))
    engine.change(
        [
            ItemRecord("1", {"title": "Red Café Table", "name": "other"}),
            ItemRecord("2", {"name": "Red tent", "brand": "Table"}),
            ItemRecord("3", {"title": 2666}),
            ItemRecord("4", {"title": [0.123] * 16}),
            *(ItemRecord(f"f{n}", {"title": "Filler"}) for n in range(FILLERS)),
            ItemRecord("5", {"title": "table, RED"}),
        ]
    )
    engine.learn(Events.of_rows((f"u{n}", item, "click", 0, "") for n, item in enumerate(["5", "5", "2", "red-hat"])))
    return engine


def steps(engine, text, limit=10):
    start = 0
    while start is not None:
        yield (found := engine.find_items(text, start, limit))
        start = found.resume


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("red table", {"1", "5"}),
        ("red", {"1", "2", "5", "red-hat"}),
        ("CAFE", {"1"}),
        ("tént", {"2"}),
        ("2666", {"3"}),
        ("other", set()),
    ],
)
def test_a_search_finds_every_word_in_the_title_or_the_id_whatever_the_case_and_accents(engine, text, items):
    assert {item for found in steps(engine, text) for _, item in found.best} == items


def test_an_item_has_the_title_that_the_search_reads(engine):
    titles = [engine.item(item).title for item in ("1", "2", "3", "4", "red-hat")]
    assert titles == ["Red Café Table", "Red tent", "2666", None, None]


def test_a_search_counts_all_in_short_steps_keeps_the_most_clicked_and_changes_nothing(engine):
    before, found = engine.digest(), list(steps(engine, "", limit=1))
    assert sum(step.total for step in found) == FILLERS + 6
    assert max(step.total for step in found) == STEP_ROWS
    assert [found[0].best, found[-1].best] == [[(1, "2")], [(2, "5")]]
    assert engine.digest() == before


def test_long_descriptions_make_the_steps_shorter():
    engine, size = Engine(ModelSettings(channels=("itemcf",), filter_only=("text",))), 10_000
    engine.change([ItemRecord(str(n), {"text": "x" * size}) for n in range(150)])
    totals = [found.total for found in steps(engine, "")]
    assert sum(totals) == 150
    assert max(totals) <= STEP_BYTES // size + 1


def test_lists_that_are_not_counted_leave_the_figures_alone(engine):
    before = engine.stats()
    assert engine.answer([Request(user="nobody")], counted=False)[0].items
    assert engine.similar("5", counted=False).items
    assert engine.stats() == before
    engine.answer([Request(user="nobody")])
    assert engine.stats().fallback_lists == before.fallback_lists + 1
