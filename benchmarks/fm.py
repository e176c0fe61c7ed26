"""The factorisation machine's training beside river's, step for step.

A step of ours trains 32 clicks, each against up to 47 negatives. river is given the pairs and features of those same
steps, with as many factors. It shares no work between pairs, so it is also timed with one negative for each click.
"""

from collections import Counter
from functools import partial
from statistics import mean, median
from unittest.mock import patch

from river.facto import FMClassifier

from benchmarks.workload import teach, timed, warmed
from freshrecall.models.channels.factorisation.fm import FM
from freshrecall.models.channels.replay import BATCH
from freshrecall.models.settings import ModelSettings
from freshrecall.state.tables.ragged import read_row

RIVER_STEPS = 4  # in each repeat


class Stopwatch:
    """Sums the seconds that the channel spends learning, in engines that are made while it is `attached`."""

    def __init__(self):
        self.seconds = 0.0

    def attached(self):
        untimed = FM.learn

        def learn(channel, examples):
            self.seconds += timed(untimed, channel, examples)

        return patch.object(FM, "learn", learn)


def steps_a_second(stopwatch, engine, shop, events):
    """As in a backlog. A step also moves the changed vectors in the index."""
    stored = engine.channels["fm"].buffer.progress["stored"]
    before, stopwatch.seconds = int(stored[0]), 0.0
    teach(engine, shop, events)
    return (int(stored[0]) - before) / BATCH / stopwatch.seconds


def next_step(engine, shop):
    """Takes some steps. For each click of the last, gives river's samples: the positive, then the negatives."""
    teach(engine, shop, 8 * BATCH)
    channel, clicks = engine.channels["fm"], []
    buffer, columns = channel.buffer, channel.batch.columns.tolist()

    def item_side(item):
        tokens = read_row(engine.store.item_tokens, item)
        return {f"item {item}": 1} | {f"feature {token['feature']}": float(token["weight"]) for token in tokens}

    for at in channel.batch.rows:
        example = buffer.examples[at]
        clicked, recent = int(example["item"]), buffer.recent[at, : example["depth"]].tolist()
        seen = Counter(filter(None, [*recent[: channel.config.recent_items], *buffer.history[at].tolist()]))
        user = {f"user {example['user']}": 1} | {f"seen {item}": count / seen.total() for item, count in seen.items()}
        negatives = [item for item in columns if item not in (0, clicked, *recent)]
        clicks.append([(user | item_side(item), item == clicked) for item in (clicked, *negatives)])
    return clicks


def river_steps_a_second(model, clicks, negatives):
    samples = [sample for click in clicks for sample in click[: 1 + negatives]]
    return len(clicks) / BATCH / timed(lambda: [model.learn_one(*sample) for sample in samples])


def run(bench):
    # An item has two rows: its own, and one as a user's latest.
    size = bench.size._replace(users=max(3 * bench.size.users - 2 * bench.size.items, bench.size.users), warm_up=0)
    with (stopwatch := Stopwatch()).attached():
        engine, shop, _ = warmed(size, ModelSettings(channels=("fm",), max_users=2 * size.users))
    engine.channels["fm"].buffer.config["replay_examples"] = 1  # grown at any size, so that a step takes 32 new clicks
    stats, factors = engine.stats(), engine.vector_channels["fm"] - 1
    ours = bench.repeat(partial(steps_a_second, stopwatch, engine, shop, bench.events // 20))
    repeats = bench.repeat(lambda: [click for _ in range(RIVER_STEPS) for click in next_step(engine, shop)])
    negatives = [len(click) - 1 for clicks in repeats for click in clicks]

    def add(name, against, steps, **more):
        cells = {"Factors": factors, "Negatives a click": against, "Steps of 32 clicks/s": steps}
        bench.results.add("fm", name, cells | {"Clicks/s": [BATCH * rate for rate in steps]} | more)

    add("freshrecall", mean(negatives), ours, Features=stats.users + 2 * stats.items + stats.features)
    for name, most in {"the same steps": max(negatives), "the same clicks with one negative": 1}.items():
        model = FMClassifier(n_factors=factors, seed=0)
        theirs = [river_steps_a_second(model, clicks, most) for clicks in repeats]
        times = {"freshrecall, times this": median(ours) / median(theirs)}
        add(f"river's `FMClassifier`, {name}", min(most, mean(negatives)), theirs, **times)
