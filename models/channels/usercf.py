"""User-based collaborative filtering, in the manner of session kNN (Ludewig and Jannach 2018).

Each item keeps its last `_USERS_KEPT` users. Those of the seeds are compared with the asking user by weighted overlap,
in which newer and rarer seeds weigh more. The nearest vote for the items that they had around the shared one.
"""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from freshrecall.models.channels.base import Channel, ChannelSteps, Input
from freshrecall.models.channels.config import Fraction, Power, Proposals, ProposerConfig, Weight
from freshrecall.models.channels.search import Search
from freshrecall.models.channels.setup import ChannelSetup
from freshrecall.models.nn.top_k import top_k
from freshrecall.models.pool.accumulator import Accumulator, accumulator, clear, enter
from freshrecall.models.pool.candidates import Inlet, Pool, offer
from freshrecall.models.store.shared import RECENT
from freshrecall.models.training.examples import Examples
from freshrecall.models.training.recency import even_out
from freshrecall.state.jit.kernel import f32, inlined, kernel, pinned
from freshrecall.state.jit.simd import prefetch
from freshrecall.state.jit.steps import Bound
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.history import item_of
from freshrecall.state.tables.ragged import Ragged, row_of

_USERS_KEPT = 64
_POSTING = record(user="i4", position="i4")  # where the item entered the user's history
_OVERLAP = record(overlap="f4")
_VOTES = record(flat="f4", by_distance="f4")


class UserCFConfig(ProposerConfig, frozen=True, kw_only=True):
    proposals: Proposals = 48
    seeds: Annotated[int, Meta(ge=1, le=RECENT, description="Recent items by which users are compared")] = 8
    seed_decay: Annotated[Fraction, Meta(description="A seed's weight over that of the next newer one")] = 0.7
    seed_damping: Annotated[Power, Meta(description="A seed's weight is divided by its users to this power")] = 0.2
    shrink: Annotated[float, Meta(ge=0.01, le=1e6, description="Added to an item's number of users")] = 5.0
    staleness: Annotated[Fraction, Meta(description="What the oldest of an item's kept users loses in weight")] = 0.3
    neighbours: Annotated[int, Meta(ge=1, le=512, description="The most similar users, who vote")] = 64
    reach: Annotated[int, Meta(ge=1, le=50, description="Each votes for this many items on either side")] = 10
    overlap_power: Annotated[Power, Meta(description="A vote grows with the overlap to this power")] = 1.5
    length_power: Annotated[Power, Meta(description="It falls with the items voted for, to this power")] = 0.3
    distance_penalty: Annotated[Weight, Meta(description="How fast it falls with distance from the shared item")] = 0.2


class Postings(NamedTuple):
    users: Array  # by item: a ring of its last users
    counts: Array  # by item: how many it has had
    seen: Ragged  # the store's
    config: Array


class Votes(NamedTuple):
    """One thread's scratch."""

    users: Accumulator  # a user's origin is position * RECENT + the number of the seed
    items: Accumulator
    nearest: Array  # entries of `users`
    weights: Array  # of seeds: by position, and for this query


@pinned
@kernel
def _post_users(postings: Postings, examples: Examples) -> None:
    for row in examples.rows:
        if not row.repeat:
            posting = postings.users[row.item, postings.counts[row.item] % _USERS_KEPT]
            posting.user, posting.position = row.user, row.length + row.mates
            postings.counts[row.item] += 1


@inlined
def _find_neighbours(postings: Postings, votes: Votes, pool: Pool) -> int:
    config, query, users, size = postings.config[0], pool.query[0], votes.users, 1
    clear(users)
    even_out(votes.weights[0], query.ties, min(query.depth, config.seeds), votes.weights[1])
    for back in range(min(query.depth, config.seeds)):
        seed = pool.seeds[back]
        count = postings.counts[seed]
        weight = f32(votes.weights[1, back] * (count + config.shrink) ** -config.seed_damping)
        for n in range(min(count, _USERS_KEPT)):
            posting = postings.users[seed, (count - 1 - n) % _USERS_KEPT]
            if posting.user and posting.user != query.user:
                at, size = enter(users, size, posting.user, posting.position * RECENT + back)
                users.sums[at].overlap += weight * (1 - config.staleness * n / _USERS_KEPT)
    users.size[0] = size
    for at in range(size):
        users.scores[at] = users.sums[at].overlap
    return top_k(users.scores, size, config.neighbours, config.neighbours, votes.nearest)


@inlined
def _prefetch_histories(seen: Ragged, users: Accumulator, nearest: Array) -> None:
    for at in nearest:
        prefetch(seen.spans, users.ids[at])
    for at in nearest:
        prefetch(seen.cells, seen.spans[users.ids[at]].start + users.origins[at] // RECENT)


@inlined
def _collect_votes(postings: Postings, votes: Votes, pool: Pool, nearest: Array) -> None:
    config, users, items, size = postings.config[0], votes.users, votes.items, 1
    clear(items)
    for at in nearest:
        entries, shared_at = row_of(postings.seen, users.ids[at]), users.origins[at] // RECENT
        seed = pool.seeds[users.origins[at] % RECENT]
        stop = min(shared_at + config.reach + 1, len(entries))
        start = max(stop - 2 * config.reach - 1, 0)
        vote = f32(users.scores[at] ** config.overlap_power * (stop - start + 1) ** -config.length_power)
        for n in range(start, stop):
            entry, size = enter(items, size, item_of(entries[n]), seed)
            distance = abs(n - shared_at - 0.5)  # the half favours what came next
            items.sums[entry].flat += vote
            items.sums[entry].by_distance += vote / (1 + distance * config.distance_penalty)
    items.size[0] = size
    for at in range(1, size):
        popularity = np.sqrt(np.sqrt(f32(postings.counts[items.ids[at]] + config.shrink)))
        items.scores[at] = items.sums[at].by_distance / popularity


@kernel
def _propose(postings: Postings, votes: Votes, inlet: Inlet, count: int) -> None:
    pool, items = inlet.pool, votes.items
    nearest = votes.nearest[: _find_neighbours(postings, votes, pool)]
    _prefetch_histories(postings.seen, votes.users, nearest)
    _collect_votes(postings, votes, pool, nearest)
    for slot in inlet.slots[: offer(inlet, items.ids, items.scores, items.size[0], count)]:
        pool.because[slot] = pool.because[slot] or items.origins[items.entry[pool.items[slot]]]


@kernel
def _describe(items: Accumulator, pool: Pool, inputs: Array, scores: Array) -> None:
    for slot in range(pool.query[0].size):
        at = items.entry[pool.items[slot]]
        scores[slot] = inputs[slot].votes = items.scores[at]
        inputs[slot].flat_votes = items.sums[at].flat


class UserCF(Channel):
    config: UserCFConfig
    inputs = (Input("votes", floor=0.003, prior=0.3), Input("flat_votes", floor=0.003))

    def __init__(self, setup: ChannelSetup) -> None:
        super().__init__(setup)
        users, counts = setup.item_array("users", _POSTING, _USERS_KEPT), setup.item_array("counts", np.int64)
        self.postings = Postings(users, counts, self.store.tables.seen, self.config.as_record())

    def learn(self, examples: Examples) -> None:
        _post_users(self.postings, examples)

    def new_scratch(self) -> Votes:
        config = self.config
        return Votes(
            users=accumulator(self.store.users.capacity, _USERS_KEPT * config.seeds, _OVERLAP),
            items=accumulator(self.store.items.capacity, config.neighbours * (2 * config.reach + 1), _VOTES),
            nearest=zeros(config.neighbours + 1, np.int32),
            weights=np.tile(config.seed_decay ** np.arange(config.seeds, dtype=np.float32), (2, 1)),
        )

    def steps(self, search: Search) -> ChannelSteps:
        return ChannelSteps(
            [Bound(_propose, self.postings, search.scratch, search.inlet)],
            [Bound(_describe, search.scratch.items, search.pool, search.inputs, search.scores)],
        )

    def drop_users(self, dropped: Array) -> None:
        rings = self.postings.users[: self.store.items.used()]
        rings[dropped[rings["user"]]] = 0
