import pytest

from freshrecall.models.records import NO_TIME, Events
from freshrecall.streams.wire.identity import Identity

NOW = 1_767_225_600_000


def run(*events):
    return Events.of_rows(("u", item, "click", ts, "") for item, ts in events)


def ids(*runs, read_at=NOW):
    identity = Identity(read_at)
    return [one for events in runs for one in identity.add(events).ids]


@pytest.mark.parametrize("times", [(5, 5, 5, 5), (NO_TIME,) * 4, (5, 6, 5, 5), (5, NO_TIME, 5, NOW)])
def test_identical_rows_have_different_ids_however_the_log_is_cut(times, monkeypatch):
    events = run(*(("a", ts) for ts in times))
    assert len(set(ids(events))) == len(times)
    assert ids(events[:1], events[1:3], events[3:]) == ids(events)
    monkeypatch.setattr("freshrecall.streams.wire.identity.MAX_TIES", 1)
    assert len(set(ids(events))) == len(times)


def test_a_timed_event_has_the_same_id_in_an_overlapping_export_and_an_untimed_one_does_not():
    assert ids(run(("a", 1), ("b", 2)))[1] == ids(run(("b", 2), ("c", 3)))[0]
    assert ids(run(("a", NO_TIME), ("b", NO_TIME)))[1] not in ids(run(("b", NO_TIME), ("c", NO_TIME)))


def test_an_event_ahead_of_the_clock_keeps_its_id_though_each_reading_gives_it_another_time():
    assert ids(run(("a", NOW + 3))) == ids(run(("a", NOW + 5003)), read_at=NOW + 5000)
