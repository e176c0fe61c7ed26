"""What a recall channel is. docs/channels.md shows how to write one, in this package or in your own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, get_type_hints

from freshrecall.models.channels.config import ChannelConfig
from freshrecall.models.channels.search import ChannelError, Search
from freshrecall.models.channels.setup import ChannelSetup
from freshrecall.models.store.features import ChangedItems, ParsedFeatures
from freshrecall.models.training.examples import Examples
from freshrecall.state.jit.steps import Step
from freshrecall.state.tables.arrays import Array


class Input(NamedTuple):
    """A number that the blend is told about each candidate."""

    name: str
    floor: float = 0.0  # above 0, the blend takes log(value + floor)
    prior: float = 0.0  # its weight before any learning
    parts: tuple[str, ...] = ()  # if it is several numbers of one kind, their names


class ChannelSteps(NamedTuple):
    """A channel's part in a list."""

    propose: Sequence[Step]  # these are run with the count
    describe: Sequence[Step]
    embed: Sequence[Step] = ()  # of a channel with vectors: writes the query's to `search.scratch.vector`


class Channel(ABC):
    """Learns from examples, proposes candidates, and describes every candidate to the blend.

    Two rules keep every worker's copy the same:

    - Only `learn` and the hooks below `steps` change the channel, and all that they change is in arrays from the
      `ChannelSetup`. `learn` reads only the examples, the catalogue's features and those arrays. Its result must not
      depend on how examples are cut into calls. Other channels may be learning in other threads.
    - `propose` and `describe` write only to their `Search`. Several threads may be in them at once.
    """

    inputs: ClassVar[tuple[Input, ...]]
    needs_negatives: ClassVar[bool] = False  # whether examples should come with `negatives`
    version: ClassVar[int] = 1  # a channel from another package raises it whenever its state would come out otherwise

    config: ChannelConfig  # a subclass annotates this again, with the type of its own settings

    def __init__(self, setup: ChannelSetup) -> None:
        self.name, self.config, self.store = setup.name, setup.config, setup.store

    @classmethod
    def config_type(cls) -> type[ChannelConfig]:
        config_type: type[ChannelConfig] = get_type_hints(cls)["config"]
        return config_type

    @property
    def proposals(self) -> int:
        """Its first share of the pool. 0 for a channel that only rescores."""
        return getattr(self.config, "proposals", 0)

    @abstractmethod
    def learn(self, examples: Examples) -> None:
        """Takes the next positive events, in order."""

    def new_scratch(self) -> Any:
        """Makes what one thread needs for its queries. `propose` and `describe` get it as `search.scratch`."""
        return None

    def propose(self, search: Search, count: int) -> None:  # noqa: B027
        """Offers its `count` best items. It is called before every `describe`, if need be with a count of 0."""

    def describe(self, search: Search) -> None:
        """Gives its own score and its inputs for every candidate in the pool, whoever proposed it."""
        raise ChannelError(f"The channel {self.name} has neither `describe` nor `steps`")

    def steps(self, search: Search) -> ChannelSteps:
        """Called once for each thread. A compiled channel binds its kernels here, in place of the two methods above."""
        return ChannelSteps([partial(self.propose, search)], [lambda _: self.describe(search)])

    def turned_on(self) -> None:  # noqa: B027
        """Called once, when the channel starts empty. The store may hold items already."""

    def item_changed(self, item: int, features: ParsedFeatures) -> None:  # noqa: B027
        """The item has new features. While a channel has this hook, item records are applied one at a time."""

    def items_changed(self, changed: ChangedItems) -> None:  # noqa: B027
        """Takes the place of `item_changed`, for a run of records that the store has all taken.

        The result must not depend on where runs are cut, so of the catalogue it reads only these items' features.
        Other channels may be in this hook in other threads.
        """

    def tick(self) -> None:  # noqa: B027
        """Upkeep, once every `TICK` records."""

    def drop_items(self, dropped: Array) -> None:  # noqa: B027
        """Removes the channel's references to the rows flagged in `dropped`, which will go to other items."""

    def drop_users(self, dropped: Array) -> None:  # noqa: B027
        """Likewise for users, who are evicted or forgotten."""
