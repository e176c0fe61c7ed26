"""The blend's model: a small network that scores each candidate from what the channels say about it.

A linear path, whose weights start at each input's prior, makes it sensible before any training. Lists are scored by a
running average of the trained weights, which is steadier than they are.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from freshrecall.models.blend.inputs import InputColumns
from freshrecall.models.blend.scaling import INITIAL_VARIANCE, Scaling, standardise
from freshrecall.models.blend.user import USER, USER_INPUTS, UserInputs
from freshrecall.models.channel_names import BLEND
from freshrecall.models.channels.base import Channel
from freshrecall.models.nn.adam import VALUE
from freshrecall.models.nn.linalg import softmax
from freshrecall.models.nn.network import Activations, Scorer, new_scorer, scorer_forward
from freshrecall.models.pool.candidates import Pool
from freshrecall.models.store.shared import Store
from freshrecall.state.jit.kernel import kernel, pinned
from freshrecall.state.tables.arrays import Array, zeros
from freshrecall.state.tables.inventory import Inventory


@pinned
@kernel
def _score(scorer: Scorer, scaling: Scaling, queries: Array, raw: Array, layers: Activations, scores: Array) -> None:
    size = queries[0].size
    standardise(scaling, raw, size, layers.x)
    scorer_forward(scorer, layers, size)
    for slot in range(size):
        scores[slot] = layers.out[slot, 0]
    softmax(scores, size)


class Blend:
    def __init__(self, store: Store, channels: Sequence[Channel]) -> None:
        self.user = UserInputs(store)
        self.columns = columns = InputColumns({**{one.name: one.inputs for one in channels}, USER: USER_INPUTS})
        self.trained = net, linear = new_scorer(columns.width, store.settings.seed)
        linear[VALUE] = columns.priors
        values = slice(VALUE, VALUE + 1)
        self.served = Scorer(net._replace(parameters=net.parameters[values].copy()), linear[values].copy())
        self.scaling = Scaling(
            columns.floors, zeros(columns.width), np.full(columns.width, INITIAL_VARIANCE, np.float32)
        )

        inventory = store.inventory
        self.inputs_changed = inventory.is_restored(BLEND) and not np.array_equal(
            inventory.saved("blend.inputs"), columns.names
        )
        if self.inputs_changed:
            self._carry_over(inventory)
            inventory.start_empty(BLEND)
        for name, array in (self._weights() | self._moments() | {"blend.inputs": columns.names}).items():
            inventory.adopt(name, array)

    def score(self, pool: Pool, raw: Array, layers: Activations, scores: Array) -> None:
        """Writes each candidate's probability, over the pool."""
        _score(self.served, self.scaling, pool.query, raw, layers, scores)

    def _weights(self) -> dict[str, Array]:
        return {
            "blend.network": self.trained.net.parameters,
            "blend.linear": self.trained.linear,
            "blend.served_network": self.served.net.parameters,
            "blend.served_linear": self.served.linear,
        }

    def _moments(self) -> dict[str, Array]:
        return {"blend.means": self.scaling.means, "blend.variances": self.scaling.variances}

    def _carry_over(self, inventory: Inventory) -> None:
        """Takes what was learned about the inputs that remain, by name. A new input starts with no weight."""
        before, width = inventory.saved("blend.inputs").tolist(), self.columns.width
        kept = [at for at, name in enumerate(self.columns.names.tolist()) if name in before]
        came_from = [before.index(name) for name in self.columns.names[kept].tolist()]
        old_width = len(inventory.saved("blend.means"))
        for name, array in self._weights().items():
            saved = inventory.saved(name)
            array[:] = 0
            array[:, kept] = saved[:, came_from]
            array[:, width:] = saved[:, old_width:]  # a network's bias and output rows
        for name, array in self._moments().items():
            array[kept] = inventory.saved(name)[came_from]
