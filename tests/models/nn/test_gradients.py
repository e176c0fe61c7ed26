"""Every hand-written gradient against central differences, along random directions."""

import numpy as np
import pytest

from freshrecall.models.blend import training as blend_training
from freshrecall.models.channels.factorisation import bags, mf, rescoring
from freshrecall.models.channels.factorisation import machine as factorisation
from freshrecall.models.channels.towers import training as tower_training
from freshrecall.ops.testing.engines import shop_engine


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


def fill(engine, sides):
    user = engine.store.users.find("shopper-1")
    bags.put_user(sides, user, np.array([5, 6, 7], np.int32))
    for bag, item in enumerate((200, 1, 2), 1):
        bags.put_item(sides, bag, item)
    bags.initialise_bags(sides, 0, 4)


def assert_bag_gradients(loss, sides):
    loss()
    entries, gradients = sides.entries[: sides.ends[4]].copy(), sides.gradients.copy()
    for field, table in enumerate(sides.tables.by_field):
        gradient = np.zeros((400, table.vectors.shape[1]))
        for n in np.flatnonzero([sides.tables.by_field[f] is table for f in entries["field"]]):
            if entries["row"][n] < len(gradient):
                gradient[entries["row"][n]] += gradients[n]
        assert field in entries["field"]
        assert_gradient(loss, table.vectors[: len(gradient)], gradient)


def assert_scorer_gradients(loss, scorer):
    for parameters in (scorer.net.parameters, scorer.linear):
        loss()
        assert_gradient(loss, parameters[0], parameters[1], step=3e-4)  # small, to stay clear of ReLU's corner


@pytest.mark.parametrize("name", ["fm", "ffm"])
def test_factorisation_machines(name):
    engine, _ = shop_engine(name, count=500)
    machine = engine.channels[name].machine
    fill(engine, machine.bags)
    assert_bag_gradients(lambda: factorisation.triple_loss(machine, 4, 1.5), machine.bags)


@pytest.mark.parametrize("name", ["nfm", "ncf"])
def test_rescorers(name):
    engine, _ = shop_engine(name, count=500)
    model, gradients = engine.channels[name].rescorer, engine.channels[name].gradients
    fill(engine, model.bags)
    assert_bag_gradients(lambda: rescoring.softmax_loss(model, gradients, 4, 1.5), model.bags)
    assert_scorer_gradients(lambda: rescoring.softmax_loss(model, gradients, 4, 1.5), model.scorer)


def test_matrix_factorisation():
    channel = shop_engine("mf", count=2000)[0].channels["mf"]
    factors, step = channel.factors, channel.step
    step.items[:] = range(1, 6)

    def loss():
        return mf.squared_loss(factors, step, 3, 1.5)

    loss()
    of_user, of_items = step.of_user.copy(), np.outer(step.errors, factors.users.vectors[3])
    assert_gradient(loss, factors.users.vectors[3], of_user)
    assert_gradient(loss, factors.items.vectors[1:6], of_items)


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
        buffer.progress["waiting"] = tower_training.BATCH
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
        return blend_training.groups_loss(engine.blend.trained, engine.blend_trainer.batch)

    assert_scorer_gradients(loss, engine.blend.trained)
