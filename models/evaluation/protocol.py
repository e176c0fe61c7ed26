"""What an evaluation asks: which visits are tested, what their targets are, and where lists are cut."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

from freshrecall.models.records import MAX_K
from freshrecall.models.settings import Profile
from freshrecall.state.errors import FreshrecallError

Task = Literal["new", "any", "first"]
TASKS: tuple[Task, ...] = get_args(Task)
USUAL_CUT = 20
MIN_HALF_LIFE_HOURS = 0.001

# Segments: the sets of visits and targets that are scored apart.
RETURNING_USERS, NEW_USERS, NEW_ITEMS = SEGMENTS = ("returning_users", "new_users", "new_items")


class Protocol(Struct, frozen=True, kw_only=True):
    task: Task | None = None  # if None, all visits are tested, under the profile's own rule for repeats
    k: int | None = None  # the rank at which the metrics cut a list
    max_visits: int = 25_000  # a longer log is sampled. This many give a standard error of 0.003 to 0.005
    new_below: int = 5  # an item with fewer clicks than this is new
    half_life: float = 24.0  # of the trending baseline, in hours
    by: tuple[str, ...] = ()  # the user features to split the headline figure by
    hurried: bool = False  # whether to learn as from a backlog
    alone: tuple[str, ...] | None = None  # the channels to test beside the blend; all if None

    def __post_init__(self) -> None:
        if self.task not in (None, *TASKS):
            raise FreshrecallError(f"there is no task {self.task!r:.80}; choose from {', '.join(TASKS)}")
        if self.k is not None and not (isinstance(self.k, int) and 1 <= self.k <= MAX_K):
            raise FreshrecallError(f"k must be a whole number from 1 to {MAX_K}, not {self.k!r:.80}")
        for name, value, least in (
            ("the number of visits to test", self.max_visits, 1),
            ("the number of clicks below which an item is new", self.new_below, 1),
            ("the half-life in hours", self.half_life, MIN_HALF_LIFE_HOURS),
        ):
            if not (isinstance(value, int | float) and value >= least):
                raise FreshrecallError(f"{name} must be at least {least}, not {value!r:.80}")

    def cut(self, profiles: Sequence[Profile]) -> int:
        """Unless `k` is given, it lies within every profile's list."""
        return self.k or min(USUAL_CUT, *(profile.k for profile in profiles))

    def adapted(self, profile: Profile) -> Profile:
        """The profile as it is asked: with the task's rule for repeats, and longer only if `k` was set beyond it."""
        if self.task in ("new", "any"):
            profile = replace(profile, repeat_after=0 if self.task == "any" else None, repeat_after_kind={})
        return replace(profile, k=max(profile.k, self.k or 0))


def headline_segment(task: Task | None) -> str:
    return NEW_USERS if task == "first" else RETURNING_USERS


def allows_repeats(profile: Profile) -> bool:
    return profile.repeat_after is not None or bool(profile.repeat_after_kind)
