"""The blend's model: a small network that scores each candidate from what the channels say about it.

A linear path, whose weights start at each input's prior, makes it sensible before any training. Lists are scored by a
running average of the trained weights, which is steadier than they are.

There are two such rankers. Users with no history have their own, since most inputs say nothing about them.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from freshrecall.models.blend.inputs import InputColumns
from freshrecall.models.blend.scaling import Scaling, new_scaling, standardise
from freshrecall.models.blend.shares import first_shares
from freshrecall.models.blend.user import USER, USER_INPUTS, UserInputs
from freshrecall.models.channel_names import BLEND, FIRST_BLEND
from freshrecall.models.channels.base import Channel
from freshrecall.models.nn.adam import VALUE
from freshrecall.models.nn.linalg import softmax
from freshrecall.models.nn.network import Activations, Scorer, new_scorer, scorer_forward
from freshrecall.models.pool.candidates import Pool
from freshrecall.models.store.shared import Store
from freshrecall.state.jit.kernel import kernel
from freshrecall.state.jit.steps import Bound
from freshrecall.state.tables.arrays import Array, record
from freshrecall.state.tables.inventory import Inventory

_PROGRESS = record(groups="i8", steps="i8")  # of its training: ever made, and taken
_STEPS_AFTER_CHANGE = 100  # a ranker with new inputs counts these as taken, so that its first steps keep what it knew


@kernel
def _score(scorer: Scorer, scaling: Scaling, queries: Array, raw: Array, layers: Activations, scores: Array) -> None:
    size = queries[0].size
    standardise(scaling, raw, size, layers.x)
    scorer_forward(scorer, layers, size)
    for slot in range(size):
        scores[slot] = layers.out[slot, 0]
    softmax(scores, size)


class Ranker:
    """One of the blend's two models, with the shares of the pool that suit it. Its arrays are stored under `name`."""

    def __init__(self, store: Store, name: str, columns: InputColumns, channels: Sequence[Channel]) -> None:
        self.name, self._columns = name, columns
        self.trained = net, linear = new_scorer(columns.width, store.settings.seed)
        linear[VALUE] = columns.priors
        values = slice(VALUE, VALUE + 1)
        self.served = Scorer(net._replace(parameters=net.parameters[values].copy()), linear[values].copy())
        self.scaling = new_scaling(columns.floors)
        self.shares = first_shares(channels)

        inventory = store.inventory
        before = inventory.saved(f"{name}.inputs") if inventory.is_restored(name) else columns.names
        self.inputs_changed = not np.array_equal(before, columns.names)
        self.carried_over = self.inputs_changed and len(before) > 0
        if self.carried_over:
            self._carry_over(inventory, before.tolist())
        if self.inputs_changed:
            inventory.start_empty(name)
        for part, array in (self._weights() | self._moments() | {"inputs": columns.names}).items():
            inventory.adopt(f"{name}.{part}", array)
        for part, array in (
            ("lowest", self.scaling.lowest),
            ("highest", self.scaling.highest),
            ("shares", self.shares),
        ):
            inventory.adopt(f"{name}.{part}", array)
        self.progress = inventory.add(f"{name}.training", 1, _PROGRESS)
        if self.carried_over:
            self.progress["steps"] = min(store.clock["steps"], _STEPS_AFTER_CHANGE)

    def scoring(self, pool: Pool, raw: Array, layers: Activations, scores: Array) -> Bound:
        """The step that writes each candidate's probability, over the pool."""
        return Bound(_score, self.served, self.scaling, pool.query, raw, layers, scores)

    def _weights(self) -> dict[str, Array]:
        return {
            "network": self.trained.net.parameters,
            "linear": self.trained.linear,
            "served_network": self.served.net.parameters,
            "served_linear": self.served.linear,
        }

    def _moments(self) -> dict[str, Array]:
        return {"means": self.scaling.means, "variances": self.scaling.variances}

    def _carry_over(self, inventory: Inventory, before: list[bytes]) -> None:
        """Takes what was learned about the inputs that remain, by name. A new input starts with no weight."""
        width = self._columns.width
        kept = [at for at, name in enumerate(self._columns.names.tolist()) if name in before]
        came_from = [before.index(name) for name in self._columns.names[kept].tolist()]
        old_width = len(inventory.saved(f"{self.name}.means"))
        for name, array in self._weights().items():
            saved = inventory.saved(f"{self.name}.{name}")
            array[:] = 0
            array[:, kept] = saved[:, came_from]
            array[:, width:] = saved[:, old_width:]  # a network's bias and output rows
        for name, array in self._moments().items():
            array[kept] = inventory.saved(f"{self.name}.{name}")[came_from]


class Blend:
    def __init__(self, store: Store, channels: Sequence[Channel]) -> None:
        self.user = UserInputs(store)
        self.columns = InputColumns({**{one.name: one.inputs for one in channels}, USER: USER_INPUTS})
        self.returning = Ranker(store, BLEND, self.columns, channels)
        self.first = Ranker(store, FIRST_BLEND, self.columns, channels)
