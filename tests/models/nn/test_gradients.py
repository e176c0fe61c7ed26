"""Every hand-written gradient against central differences, along random directions."""

from functools import partial

import numpy as np
import pytest

from freshrecall.models.blend import groups
from freshrecall.models.channels.factorisation import bags, rescoring
from freshrecall.models.channels.factorisation import machine as factorisation
from freshrecall.models.channels.replay import BATCH
from freshrecall.models.channels.softmax import COLUMNS
from freshrecall.models.channels.towers import training as tower_training
from freshrecall.models.records import NO_TIME
from freshrecall.ops.testing.engines import events, shop_engine


def assert_gradient(loss, values, gradient, step=4e-3):
    """`values` is changed in place and put back. Directions lean to the gradient, to keep clear of zero."""
    original, gradient, random = values.copy(), np.array(gradient, float), np.random.default_rng(0)
    size = np.linalg.norm(gradient)
    assert size > 1e-3
    for _ in range(3):
        noise = random.normal(size=values.shape)
        direction = gradient / size + noise / np.linalg.norm(noise)
        losses = []
        for sign in (1, -1):
            values[...] = original + sign * step * direction
            losses.append(loss())
        values[...] = original
        assert (losses[0] - losses[1]) / (2 * step) == pytest.approx((gradient * direction).sum(), rel=0.03, abs=2e-3)


def assert_bag_gradients(loss, sides, count, fields):
    loss()
    entries, gradients = sides.entries[: sides.ends[count]].copy(), sides.gradients.copy()
    assert set(entries["field"]) == fields
    for table in {id(sides.tables.by_field[field]): sides.tables.by_field[field] for field in fields}.values():
        theirs = np.flatnonzero([sides.tables.by_field[field] is table for field in entries["field"]])
        gradient = np.zeros((entries["row"][theirs].max() + 1, table.vectors.shape[1]))
        np.add.at(gradient, entries["row"][theirs], gradients[theirs])
        rows = np.flatnonzero(gradient.any(axis=1))
        values = table.vectors[rows]

        def loss_with_values(table=table, rows=rows, values=values):
            before, table.vectors[rows] = table.vectors[rows], values
            found, table.vectors[rows] = loss(), before
            return found

        assert_gradient(loss_with_values, values, gradient[rows], step=1e-2)


def in_context(name):
    """An engine whose newest examples have every field."""
    engine, shop = shop_engine(name, count=500)
    rows = [
        (f"shopper-{n % 9}", item, "click", NO_TIME, "", {"at": n % 2}) for n, item in enumerate(shop.events(40).items)
    ]
    engine.learn(events(*rows))
    return engine, engine.channels[name]


def assert_scorer_gradients(loss, scorer):
    for parameters in (scorer.net.parameters, scorer.linear):
        loss()
        assert_gradient(loss, parameters[0], parameters[1], step=3e-4)  # small, to stay clear of ReLU's corner


@pytest.mark.parametrize("name", ["mf", "fm", "ffm"])
def test_factorisation_machines(name):
    _, channel = in_context(name)
    fields = {bags.USER_ID, bags.LATEST, bags.HISTORY, bags.ITEM_ID} if name == "mf" else set(range(bags.FIELDS))
    loss = partial(factorisation.batch_loss, channel.machine, channel.buffer, channel.batch)
    assert_bag_gradients(loss, channel.machine.bags, BATCH + COLUMNS, fields)


@pytest.mark.parametrize("name", ["nfm", "ncf"])
def test_rescorers(name):
    engine, channel = in_context(name)
    model, gradients = channel.rescorer, channel.gradients
    count = rescoring.fill_bags(model, gradients, engine._examples, 0)
    loss = partial(rescoring.softmax_loss, model, gradients, count, 1.5)
    assert_bag_gradients(loss, model.bags, count, set(range(bags.FIELDS)))
    assert_scorer_gradients(loss, model.scorer)


@pytest.mark.parametrize("name", ["two_tower", "youtube"])
def test_towers(name):
    engine, _ = shop_engine(name, count=1000)
    channel = engine.channels[name]
    towers, buffer, batch = channel.towers, channel.buffer, channel.batch

    def loss():
        return tower_training.batch_loss(towers, buffer, batch, 1000)

    loss()
    assert_gradient(loss, towers.net.parameters[0], towers.net.parameters[1])
    if towers.normalised:
        buffer.progress["waiting"] = BATCH
        loss()
        assert_gradient(
            loss,
            towers.inverse_temperature,
            buffer.progress["temperature_gradient"] / towers.inverse_temperature,
            step=0.02,
        )
    # With a very large sum of squares an update is a plain gradient step, so the gradient can be read off it.
    tables = [
        table._replace(optimiser=table.optimiser._replace(weight_decay=np.float32(0), square_decay=np.float32(1)))
        for table in towers[:2]
    ]
    before = [table.vectors[:1000].copy() for table in tables]
    for table in tables:
        table.squares[:1000] = 1e8
    loss()
    tower_training.descend_embeddings(towers._replace(ids=tables[0], features=tables[1]), buffer, batch)
    after = [table.vectors[:1000].copy() for table in tables]
    for table, saved in zip(tables, before, strict=True):
        table.vectors[:1000] = saved
    for table, old, new in zip(tables, before, after, strict=True):
        assert_gradient(loss, table.vectors[1:1000], (old - new)[1:] * 1e4 / table.optimiser.learning_rate)


def test_the_blend():
    engine, _ = shop_engine("itemcf", count=500)

    def loss():
        return groups.groups_loss(engine.blend.returning.trained, engine.blend_trainer.returning.batch)

    assert_scorer_gradients(loss, engine.blend.returning.trained)
