"""How the pool is shared between channels. A channel's share follows what the tail of its proposals is worth.

That is the probability which the blend gives to the worse half of the channel's proposals. Shares in proportion to it
take each channel down to where its items are as likely as the others'.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from freshrecall.models.channel_names import REPEAT
from freshrecall.models.channels.base import Channel
from freshrecall.models.nn.top_k import top_k
from freshrecall.models.pool.candidates import POOL_ROOM, Pool
from freshrecall.state.jit.kernel import inlined, kernel, pinned
from freshrecall.state.tables.arrays import Array, zeros

_FIRST_MASS = 0.05  # what the tails of all channels are taken to add, before any visit
_RATE = 2e-3
_MIN_MASS = 1e-9


class ShareScratch(NamedTuple):
    slots: Array  # of one channel's proposals
    losses: Array  # their scores, negated
    picks: Array


def first_shares(channels: Sequence[Channel]) -> Array:
    """Shares count only against each other. 0 is for a channel that has no part in the sharing."""
    proposals = np.array([channel.proposals * (channel.name != REPEAT) for channel in channels], np.float64)
    shares: Array = proposals * (_FIRST_MASS / proposals.sum())
    return shares


def new_share_scratch() -> ShareScratch:
    return ShareScratch(zeros(POOL_ROOM, np.int32), zeros(POOL_ROOM), zeros(POOL_ROOM, np.int32))


@inlined
def _tail_mass(channel: int, asked: int, pool: Pool, scores: Array, scratch: ShareScratch) -> float:
    count, mass = 0, 0.0
    for slot in range(pool.query[0].unseen):
        scratch.slots[count], scratch.losses[count] = slot, -scores[channel, slot]
        count += pool.sources[slot] >> channel & 1
    tail = min(count, asked) - asked // 2
    for at in scratch.picks[: top_k(scratch.losses, count, tail, tail, scratch.picks) if tail > 0 else 0]:
        mass += scores[-1, scratch.slots[at]]
    return mass


@pinned
@kernel
def update_shares(shares: Array, asked: Array, pool: Pool, scores: Array, scratch: ShareScratch) -> None:
    """From a scored pool, for which each channel was `asked` so many. `scores` ends with the blend's row."""
    for channel in range(len(shares)):
        if shares[channel]:
            mass = _tail_mass(channel, asked[channel], pool, scores, scratch)
            shares[channel] += (mass + _MIN_MASS - shares[channel]) * _RATE
