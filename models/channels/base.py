"""What a recall channel is. A new one is a subclass in `models/channels`, named in `models.settings.ChannelName`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import ClassVar, NamedTuple

from freshrecall.models.pool.candidates import Gate, Pool
from freshrecall.models.store.features import Described
from freshrecall.models.store.shared import World
from freshrecall.models.training.observe import Examples
from freshrecall.state.tables.arrays import Array

_REGISTERED: dict[str, type[Channel]] = {}
_FAMILIES = dict.fromkeys(("mf", "fm", "ffm", "nfm", "ncf"), "factorisation.")
_FAMILIES |= dict.fromkeys(("two_tower", "youtube"), "towers.")


class Input(NamedTuple):
    """One number that a channel tells the blend about each candidate."""

    name: str
    floor: float = 0.0  # above 0, the blend takes log(value + floor)
    prior: float = 0.0  # its weight before any learning


class Place(NamedTuple):
    """Where a channel writes in the pool."""

    channel: int  # its bit in `sources` and its row of `scores`
    column: int  # its first column of `inputs`


class Wiring(NamedTuple):
    world: World
    examples: Examples
    pool: Pool
    gate: Gate
    place: Place


class Channel:
    """Keeps its state in `world.arrays`, and sets three callables, usually kernels bound to that state.

    - `learn()` takes the current examples. It may read them, the catalogue and its own state, and nothing else.
    - `propose(count)` offers its best items to the pool. It runs before `describe`, if need be with a count of 0.
      A channel may override `proposing` instead.
    - `describe()` writes its inputs and its own score for every pooled candidate.

    The last two change no state.
    """

    name: ClassVar[str]
    inputs: ClassVar[tuple[Input, ...]]
    proposals: ClassVar[int]  # its part of the pool; 0 for a rescorer
    needs_negatives: ClassVar[bool] = False

    learn: Callable[[], None]
    propose: Callable[[int], None]
    describe: Callable[[], None]

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            _REGISTERED[cls.name] = cls

    def __init__(self, wiring: Wiring) -> None:
        self.world = wiring.world

    def proposing(self, count: int) -> list[Callable[[], object]]:
        """The calls that make `count` proposals."""
        return [partial(self.propose, count)]

    def catalogued(self, item: int, described: Described) -> None:
        """The item has new features."""

    def tick(self) -> None:
        """Upkeep, once every `TICK` records."""

    def drop_items(self, dropped: Array) -> None:
        """Removes references to the rows flagged in `dropped`. Arrays made by an id table empty themselves."""

    def drop_users(self, dropped: Array) -> None:
        """Likewise for users."""


def channel_class(name: str) -> type[Channel]:
    import_module(f"freshrecall.models.channels.{_FAMILIES.get(name, '')}{name}")
    return _REGISTERED[name]
