"""Users beyond memory."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from msgspec import structs

from freshrecall.models.engine import Engine
from freshrecall.models.records import Forget, ItemRecord, Merge, Request, UserRecord
from freshrecall.models.settings import Profile
from freshrecall.models.store import eviction
from freshrecall.models.store.shared import DAY_MS, TICK
from freshrecall.ops.testing.engines import START, TIGHT, ask, engine_with, events, every_record, feed
from freshrecall.state.tables.packing import pack

PROFILES = [
    Profile(),
    Profile(k=13, repeat_after=0, rest_after=1),
    Profile(filter={"category": {"$ne": {"$user": "country"}}, "price": {"$gt": {"$user": "age"}}}),
]


def move_all(engine):
    while len(engine.store.users):
        engine._eviction._move_users(TICK)


def copy_of(engine):
    return Engine(engine.settings, engine.arrays())


def answers(engine, users):
    requests = [Request(user=user, items=["i3"], explain=True) for user in users] + [
        Request(user=user) for user in users
    ]
    return (
        [engine.lists(users, profile) for profile in PROFILES],
        engine.json_lists(users, PROFILES[0], START, 1),
        engine.answer(requests),
        [engine.history(user, 10_000) for user in users],
        [engine.query_vector("fm", Request(user=user)).tolist() for user in users],
    )


def rows_of(engine, user):
    with engine.idle.visiting([user]) as rows:
        return {name: bytes(pack(part, rows)[0]) for name, part in engine.store.users.parts.items()}


def stored_bytes(engine):
    arrays = engine.arrays()
    return b"".join([*(array.tobytes() for array in arrays.values()), *arrays.records.pages()])


@pytest.fixture
def pair():
    """Two engines that differ only in where their users are."""
    memory = engine_with(max_items=300, max_features=300)
    feed(memory, every_record(1, 3000))
    disk = copy_of(memory)
    move_all(disk)
    return memory, disk


def test_a_user_on_disk_gets_the_answers_that_memory_gives_and_asking_changes_nothing(pair):
    memory, disk = pair
    users, digest = [*memory.user_ids(), "stranger", memory.user_ids()[0]], disk.digest()
    assert disk.stats().idle_users == disk.stats().users == memory.stats().users > 50
    assert sorted(disk.user_ids()) == sorted(memory.user_ids())
    assert disk.known_users(users) == memory.known_users(users) != users
    expected = answers(memory, users)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(answers, [disk] * 2, [users] * 2)) == [expected] * 2
    assert disk.digest() == digest


def test_items_and_features_that_were_evicted_meanwhile_are_gone_for_users_on_disk_too(pair):
    users = pair[0].user_ids()
    before = [rows_of(pair[1], user) for user in users]
    for engine in pair:
        engine.change([ItemRecord(f"new{n}", {"tag": f"t{n // 8}", "code": f"c{n // 6}"}) for n in range(2 * TICK)])
    memory, disk = ([rows_of(engine, user) for user in users] for engine in pair)
    assert memory == disk
    for part in ("seen", "repeats", "user_tokens"):
        assert [rows[part] for rows in disk] != [rows[part] for rows in before]


def test_a_user_comes_back_whole_with_any_record(pair):
    memory, disk = pair
    clicker, described, guest, owner, *_ = users = sorted(
        memory.user_ids(), key=lambda user: -len(memory.history(user))
    )
    for engine in pair:
        engine.learn(events((clicker, "i1", "impression"), start=engine.stats().clock))
        engine.change([UserRecord(described, patch={"age": 3}), Merge(guest, owner)])
    assert sorted(disk.store.users.names(disk.store.users.held())) == sorted([clicker, described, owner])
    assert [rows_of(disk, user) for user in users] == [rows_of(memory, user) for user in users]
    assert not disk.knows_user(guest)


@pytest.mark.parametrize("seed", range(2))
def test_the_state_does_not_depend_on_cuts_restarts_or_questions_and_nobody_is_lost(seed, monkeypatch):
    monkeypatch.setattr(eviction, "_WINDOW", 50 if seed else eviction._WINDOW)
    records, draw, settings = (
        every_record(seed, 5000),
        random.Random(seed),
        TIGHT | {"max_items": 5000, "max_users": 16},
    )
    whole, cut, roomy = (engine_with("repeat", **settings) for _ in range(3))
    roomy = Engine(structs.replace(roomy.settings, max_users=5000, max_history=200_000))
    feed(whole, records)
    feed(roomy, records)
    while records:
        size = draw.choice([1, 7, 300])
        feed(cut, records[:size])
        ask(cut, f"u{draw.randrange(100)}")
        records, cut = records[size:], copy_of(cut) if draw.random() < 0.1 else cut
    assert cut.digest() == whole.digest()
    assert whole.stats().idle_users > 50
    assert {user: whole.history(user, 999) for user in whole.user_ids()} == {
        user: roomy.history(user, 999) for user in roomy.user_ids()
    }


def test_the_digest_covers_what_is_on_disk():
    engines = [engine_with("repeat"), engine_with("repeat")]
    for engine, user in zip(engines, ["ann", "bob"], strict=True):
        engine.learn(events((user, "a")))
        move_all(engine)
        engine.store.users.compact(always=True)
    ours, theirs = (engine.arrays() for engine in engines)
    assert [name for name in ours if ours[name].tobytes() != theirs[name].tobytes()] == ["idle.records"]


@pytest.mark.parametrize("asked", ["the-user", "the-guest"])
def test_forgetting_reaches_the_disk_and_leaves_no_text(asked):
    engine = engine_with()
    engine.learn(events(("the-guest", "a"), ("other", "a")))
    engine.change([UserRecord("the-user", {"town": "the-town"}), Merge("the-guest", "the-user")])
    move_all(engine)
    assert all(word in stored_bytes(engine) for word in (b"the-user", b"the-guest", b"the-town"))
    engine.change([Forget(asked)])
    assert engine.user_ids() == ["other"]
    assert b"the-" not in stored_bytes(engine)


def test_users_are_forgotten_after_the_retention_unless_they_come_back():
    engine = engine_with("repeat", max_users=16, user_retention_days=3)
    engine.change([UserRecord("gone", {"town": "the-town"}), Merge("the-guest", "gone")])
    engine.learn(events(*((f"once{n}", "a") for n in range(TICK + 100)), ("back", "kept"), gap=0))
    known = []
    for day in range(1, 6):
        visits = [("back", "b")] * (day == 2) + [(f"regular{n % 16}", "c") for n in range(TICK)]
        engine.learn(events(*visits, start=START + (day - 1) * DAY_MS + 1, gap=DAY_MS // TICK))
        known.append(engine.knows_user("gone"))
    assert known == [True, True, True, False, False]
    assert [entry.item for entry in engine.history("back")] == ["b", "kept"]
    assert (engine.stats().users, engine.stats().evicted_users) == (17, TICK + 101)
    assert b"the-" not in stored_bytes(engine)


def test_a_channel_that_was_off_meanwhile_starts_empty_for_users_on_disk(pair):
    memory, disk = pair
    user = max(memory.user_ids(), key=lambda user: len(memory.history(user)))
    assert np.frombuffer(rows_of(disk, user)["fm.users.vectors"], np.float32).any()
    for channels in (("itemcf",), ("itemcf", "fm")):
        memory, disk = (engine_with(*channels, saved=engine.arrays()) for engine in (memory, disk))
        assert rows_of(disk, user) == rows_of(memory, user)
    assert not any(rows_of(disk, user)["fm.users.vectors"])
