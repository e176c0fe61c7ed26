"""Settings of the model, which shape its state, and of profiles, which only shape answers."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from freshrecall.models.channel_names import ChannelName
from freshrecall.models.kinds import HISTORY_KINDS
from freshrecall.models.records import MAX_K

DEFAULT_CHANNELS: tuple[ChannelName, ...] = ("itemcf", "fm", "two_tower", "content", "repeat", "trending")

Count = Annotated[int, Meta(ge=1)]
Rows = Annotated[int, Meta(ge=16, le=2**30)]
Seconds = Annotated[float, Meta(ge=0, le=1e10)]
HistoryKind = Literal[HISTORY_KINDS]  # type: ignore[valid-type]


class ModelSettings(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Every worker of a deployment must have the same."""

    channels: Annotated[tuple[ChannelName, ...], Meta(min_length=1, description="The channels that are on")] = (
        DEFAULT_CHANNELS
    )
    weights: Annotated[
        dict[str, Annotated[float, Meta(gt=0, le=100)]],
        Meta(description="Weights of positive kinds, added to the built-in ones. Any other kind weighs 1"),
    ] = field(default_factory=dict)
    filter_only: Annotated[
        tuple[str, ...], Meta(description="Features, such as seller and stock, that filters use and models ignore")
    ] = ()
    max_users: Annotated[Rows, Meta(description="Users held in memory. Beyond this, idle ones move to disk")] = (
        2_000_000
    )
    user_retention_days: Annotated[
        float, Meta(gt=0, le=100_000, description="A user who has been on disk for this long is forgotten")
    ] = 730.0
    max_items: Annotated[
        int, Meta(ge=16, le=30_000_000, description="Beyond this, items are evicted: the barely seen first")
    ] = 1_200_000
    max_features: Annotated[Rows, Meta(description="Distinct feature values held")] = 4_000_000
    max_history: Annotated[Rows, Meta(description="History entries held in memory, over all users")] = 50_000_000
    max_pairs: Annotated[Rows, Meta(description="ItemCF neighbours held, over all items")] = 40_000_000
    retry_window: Annotated[Rows, Meta(description="An event id is remembered for this many events with ids")] = (
        2_000_000
    )
    hard_negative_feature: Annotated[
        str, Meta(description="Items that share this feature with a click serve as hard negatives")
    ] = "category"
    hard_negatives: Annotated[float, Meta(ge=0, le=0.5, description="The share of negatives that are hard")] = 0.0
    subsample: Annotated[
        float,
        Meta(
            ge=0,
            le=1,
            description="mf, fm, ffm, nfm and ncf thin out items above about this share of events; 0 keeps all",
        ),
    ] = 0.0
    logq: Annotated[bool, Meta(description="Correct sampled softmax for how often each item is drawn")] = True
    seed: Annotated[int, Meta(ge=0, lt=2**31, description="Seeds every random draw")] = 0
    # These three are not keys of `[model]`.
    channel_configs: dict[str, dict[str, Any]] = field(default_factory=dict)  # `[model.NAME]`, less its defaults
    channel_versions: dict[str, int] = field(default_factory=dict)  # of channels from other packages, once in use
    inherited: bool = False  # from release 0.1.0, where they may have been its defaults

    @property
    def kind_weights(self) -> dict[str, float]:
        """`weights`, by kinds as events spell them."""
        return {kind.lower(): weight for kind, weight in self.weights.items()}


class Profile(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """How lists are made for one ranker. Profiles can differ between workers and change at any restart."""

    k: Annotated[int, Meta(ge=1, le=MAX_K, description="Candidates in a list")] = 50
    channels: Annotated[tuple[ChannelName, ...], Meta(description="Channels to draw on; empty means all")] = ()
    quotas: Annotated[
        dict[ChannelName, Count], Meta(description="The fewest candidates that a channel gets, if it has them")
    ] = field(default_factory=dict)
    new_items: Annotated[
        float, Meta(ge=0, le=1, description="The share of a list kept for items that match the user and have no clicks")
    ] = 0.04
    repeat_after: Annotated[
        Seconds | None, Meta(description="Seconds until a seen item may be offered again; unset means never")
    ] = None
    repeat_after_kind: Annotated[
        dict[HistoryKind, Seconds], Meta(description="The same, by the strongest kind of event that the user had on it")
    ] = field(default_factory=dict)
    filter: Annotated[dict[str, Any] | None, Meta(description="A filter that every candidate must pass")] = None
    catalogued_only: Annotated[bool, Meta(description="Offer only items that an item record has named")] = False
    rest_after: Annotated[
        Count | None, Meta(description="Rest an item once it was shown this often without a click")
    ] = None
    rest_for: Annotated[Seconds, Meta(description="Seconds that a rest lasts, from the last impression")] = 86_400.0
    max_per_category: Annotated[Count | None, Meta(description="The most candidates that share a category")] = None
    category_feature: Annotated[str, Meta(description="The feature that holds the category")] = "category"

    def repeat_seconds(self, kind: str) -> float | None:
        return self.repeat_after_kind.get(kind, self.repeat_after)
