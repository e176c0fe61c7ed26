"""What months of traffic do: caps, reuse, decay, bots, retries and forgetting."""

from freshrecall.models.channel_names import CHANNEL_NAMES
from freshrecall.models.records import Forget, ItemRecord, UserRecord
from freshrecall.models.store.shared import TICK
from freshrecall.ops.testing.engines import START, ask, engine_with, events, non_finite, shop_engine

DAY = 86_400_000


def test_ever_new_ids_reuse_rows_and_inherit_nothing():
    engine, sizes = engine_with(*CHANNEL_NAMES, max_users=200, max_items=300, max_features=300), []
    for wave in range(12):
        engine.change([ItemRecord(f"w{wave}-{n}", {"sku": f"s{wave}-{n}"}) for n in range(200)])
        engine.learn(events(*((f"u{wave}-{n // 5}", f"w{wave}-{n * 7 % 200}") for n in range(TICK - 200))))
        stats = engine.stats()
        assert (stats.users - stats.idle_users <= 200, stats.items <= 300, stats.features <= 300) == (True, True, True)
        for user in engine.user_ids():
            assert {entry.item.split("-")[0][1:] for entry in engine.history(user)} <= {user.split("-")[0][1:]}
        related = ask(engine, items=[f"w{wave}-7"], channels=["itemcf"])
        assert {item[: item.index("-")] for item, by in zip(related.items, related.because, strict=True) if by} == {
            f"w{wave}"
        }
        sizes.append([len(engine.arrays()[name]) for name in ("users.rows", "items.rows", "features.holders")])
    assert sizes[-1] == sizes[5]


def test_the_longest_idle_users_leave_memory_when_histories_reach_their_cap():
    engine = engine_with("itemcf", max_history=1000)
    engine.learn(events(*((f"u{n // 20}", f"i{n % 500}") for n in range(4 * TICK))))
    assert engine.arrays()["seen.usage"]["cells"][0] <= 1000
    assert [bool(engine.store.users.find(user)) for user in ("u0", "u204")] == [False, True]
    assert len(engine.history("u0")) == 20


def test_a_hidden_item_outlasts_eviction_and_evicted_vectors_are_reported():
    engine = engine_with(max_items=100)
    engine.change([ItemRecord("banned", hidden=True), ItemRecord("idle", {"a": "b"})])
    engine.change([ItemRecord(f"i{n}", {"a": "c"}) for n in range(3 * TICK)])
    engine.learn(events(("u", "banned")))
    assert "banned" not in ask(engine, "v", k=1000).items
    assert "idle" in engine.changed_vectors("content", 1000).removed


def test_decay_survives_decades_and_late_events_do_not_trend():
    engine = engine_with()
    for year in range(50):
        rows = [(f"u{year}-{n // 2}", f"hit{year}" if n % 2 else f"i{n % 14}") for n in range(200)]
        engine.learn(events(*rows, start=START + year * 365 * DAY))
    assert ask(engine, "stranger", channels=["trending"]).items[0] == "hit49"
    assert non_finite(engine.arrays()) == []
    clock = engine.stats().clock
    assert engine.learn(events(("late", "i0"), ("late", "antique"), start=0)) == 2
    assert engine.stats().clock == clock
    assert "antique" in ask(engine, items=["i0"], channels=["itemcf"]).items
    assert ask(engine, "stranger", channels=["trending"]).items[0] == "hit49"


def test_a_bot_takes_over_neither_trending_nor_an_items_neighbours():
    engine, shop = shop_engine(count=20_000, max_items=20_000)
    hot, clock = ask(engine, "stranger").items[0], engine.stats().clock
    neighbours = ask(engine, items=[hot], channels=["itemcf"], k=10).items
    # It pushes one item beside a hot one, and cycles through enough others to outrun its own history.
    rows = [("bot", (hot, "spam", f"junk{n // 3 % 7000}")[n % 3]) for n in range(200_000)]
    engine.learn(events(*rows, start=clock, gap=1))
    engine.learn(shop.events(500))
    assert engine.stats().events == 220_500
    assert not [item for item in ask(engine, "stranger", k=10).items if item.startswith(("spam", "junk"))]
    assert len({*ask(engine, items=[hot], channels=["itemcf"], k=10).items} & {*neighbours}) >= 7


def test_a_retry_counts_once_within_the_window():
    engine = engine_with("itemcf", retry_window=3000)
    sent = events(*((f"u{n % 50}", f"i{n % 70}", "click", START, f"e{n}") for n in range(20_000)))
    assert engine.learn(sent) == 20_000
    assert engine.learn(sent[-3000:]) == 0
    assert engine.learn(events(("u", "i", "click", START, "same"), ("u", "i", "click", START, "same"), ("u", "i"))) == 2
    assert engine.stats().retries == 3001
    assert len(engine.arrays()["retries.ticks"]) < 8000


def test_a_forgotten_user_leaves_no_id_history_features_or_vectors():
    engine, shop = shop_engine(*CHANNEL_NAMES, count=1000)
    items = [record.item for record in shop.catalogue()][:6]
    engine.change([UserRecord("secret-name", {"street": "secretstreet"})])
    engine.learn(events(*zip(["secret-name"] * 6, items, ["click"] * 4 + ["impression", "dislike"], strict=True)))
    row, users = engine.store.users.find("secret-name"), len(engine.arrays()["users.rows"])
    assert any(b"secret" in array.tobytes() for array in engine.arrays().values())
    engine.change([Forget("secret-name")])
    for name, array in engine.arrays().items():
        assert b"secret" not in array.tobytes(), name
        assert len(array) != users or not any(array[row].tobytes()), name
        assert "user" not in (array.dtype.names or ()) or row not in array["user"], name
    assert ask(engine, "secret-name").items == ask(engine, "stranger").items
