"""The course of a list, as kernels: the channels propose and describe, the blend scores, and the best are chosen."""

from __future__ import annotations

from typing import NamedTuple

from freshrecall.models.pool.candidates import Pool
from freshrecall.models.retrieval.plan import NO_CHANNEL, Recipe, allot
from freshrecall.state.jit.kernel import inlined, kernel, long_kernel, pinned
from freshrecall.state.jit.steps import StepTable, run_stage
from freshrecall.state.tables.arrays import Array

# The stages, and the number that each is run with.
BEGIN = 0  # the user's row
FILTER = 1  # the list's place in its batch
DESCRIBE_USER, SCORE_FIRST, SCORE_RETURNING = 2, 3, 4
LEAN_TO_TRENDING = 5
HOLD_BACK_PUSHED = 6  # the row of the scores
THIN_DISLIKED = 7
CHOOSE = 8  # the row of the scores
TOP_UP = 9
CHANNELS = 10  # from here on each channel has its parts
PROPOSE, DESCRIBE, EMBED, PARTS = range(4)  # as in `ChannelSteps`


class Maker(NamedTuple):
    """One thread's. All that the stages need besides is bound to them."""

    stages: StepTable
    pool: Pool
    eligibility_rules: Array
    draft: Array  # the listing's, as is the next
    quotas: Array
    counts: Array  # by channel: what it was asked for
    first_shares: Array
    returning_shares: Array
    user_features: Array  # by user: how many they have
    fallback: int  # that channel's number


@inlined
def _stage_of(channel: int, part: int) -> int:
    return CHANNELS + PARTS * channel + part


@kernel
def is_known(maker: Maker) -> bool:
    """Whether anything is known of who asks."""
    query = maker.pool.query[0]
    return bool(query.depth or maker.user_features[query.user] or maker.pool.context[0])


@kernel
def fill_pool(maker: Maker, recipe: Recipe) -> None:
    """The channels propose, and then describe. The blend scores, unless one channel is asked alone."""
    rules, query, stages = recipe.rules[0], maker.pool.query[0], maker.stages
    shares = maker.returning_shares if query.depth else maker.first_shares
    allot(recipe, shares, maker.pool.query, maker.eligibility_rules, maker.counts)
    for n in recipe.order:
        count = maker.counts[n]
        short = n == maker.fallback and count and query.size < rules.k
        run_stage(stages, _stage_of(n, PROPOSE), max(count, rules.k) if short else count)  # cheaper than topping up
    if rules.alone != NO_CHANNEL:
        run_stage(stages, _stage_of(rules.alone, DESCRIBE), 0)
        return
    for n in range(len(maker.counts)):
        run_stage(stages, _stage_of(n, DESCRIBE), 0)
    run_stage(stages, DESCRIBE_USER, 0)
    run_stage(stages, SCORE_RETURNING if query.depth else SCORE_FIRST, 0)


@kernel
def finish_list(maker: Maker, recipe: Recipe, start: int) -> int:
    """Writes the list into the entries from `start`, and returns its length."""
    rules, draft, stages = recipe.rules[0], maker.draft[0], maker.stages
    blended = rules.alone == NO_CHANNEL
    scores = len(maker.counts) if blended else rules.alone
    if blended and not maker.pool.query[0].depth:
        run_stage(stages, LEAN_TO_TRENDING, 0)
    if blended or rules.alone == maker.fallback:
        run_stage(stages, HOLD_BACK_PUSHED, scores)
    if blended:
        run_stage(stages, THIN_DISLIKED, 0)
    draft.k, draft.start, draft.quotas = rules.k, start, len(recipe.quotas)
    for n in range(len(recipe.quotas)):
        maker.quotas[n] = recipe.quotas[n]
    run_stage(stages, CHOOSE, scores)
    if draft.size < rules.k and not rules.only_seen:
        run_stage(stages, TOP_UP, rules.k)
    return int(draft.size)


@pinned
@long_kernel
def make_lists(maker: Maker, known: Recipe, unknown: Recipe, users: Array, filtered: bool, sizes: Array) -> None:
    """A whole list for each row of the user table, each in a run of k entries."""
    for at in range(len(users)):
        run_stage(maker.stages, BEGIN, users[at])
        recipe = known if is_known(maker) else unknown
        if filtered:
            run_stage(maker.stages, FILTER, at)
        fill_pool(maker, recipe)
        sizes[at] = finish_list(maker, recipe, at * recipe.rules[0].k)
