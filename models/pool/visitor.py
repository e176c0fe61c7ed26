"""Starts a query: copies the user's past into the pool, and adds what a request says of them by the same rules."""

from __future__ import annotations

from typing import NamedTuple

from freshrecall.models.pool.candidates import Pool
from freshrecall.models.pool.eligibility import Eligibility, begin_rules
from freshrecall.models.store.features import CONTEXT_TOKENS
from freshrecall.models.store.shared import RECENT_SECONDS, USER, Tables
from freshrecall.models.store.visits import CLICKED, enter_positive
from freshrecall.models.training.timeline import next_visit_ms, usual_pause_ms
from freshrecall.state.jit.kernel import inlined, kernel, pinned
from freshrecall.state.tables.arrays import Array, record, zeros
from freshrecall.state.tables.history import copy_newest, is_tied, position
from freshrecall.state.tables.ragged import Ragged, row_of, single_row

ASKED = record(now="i8", only_seen="?")


class Visitor(NamedTuple):
    """The pool's copy of a user, in the shape of the store's tables. It has one row."""

    seen: Ragged
    repeats: Ragged
    users: Array


def new_visitor(pool: Pool) -> Visitor:
    return Visitor(single_row(pool.history), single_row(pool.repeats), zeros(1, USER))


@inlined
def _copy_user(pool: Pool, tables: Tables, user: int, with_repeats: bool) -> None:
    query, entries = pool.query[0], row_of(tables.seen, user)
    query.user, query.length, query.visits, query.repeats = user, len(entries), tables.users[user].visits, 0
    for at in range(len(entries)):
        pool.history[at] = entries[at]
    for k in range(CONTEXT_TOKENS):
        pool.context[k] = tables.contexts[user, k]
    if with_repeats:
        query.repeats = tables.repeats.spans[user].size
        for at in range(query.repeats):
            pool.repeats[at] = row_of(tables.repeats, user)[at]


@kernel
def _begin(pool: Pool, eligibility: Eligibility, tables: Tables, last_ms: int, now: int, only_seen: bool) -> None:
    query = pool.query[0]
    history = pool.history[: query.length]
    has_baskets = query.length > query.visits or (query.length > 0 and is_tied(history[-1]))
    query.last_ms, query.in_basket = last_ms, has_baskets and now == last_ms
    then = now if query.in_basket else next_visit_ms(tables.clock[0], last_ms, now)
    query.again = begin_rules(eligibility, tables, query.user, history, now, only_seen)
    query.depth, query.ties = copy_newest(history, then // 1000, RECENT_SECONDS, pool.seeds, pool.ages)
    query.now, query.size, query.unseen, query.newest = now, 0, 0, pool.seeds[0] if query.depth else 0
    query.idle = max(then - last_ms, 0) / 1000 if query.length else 0


@kernel
def begin_query(pool: Pool, eligibility: Eligibility, tables: Tables, asked: Array, user: int) -> None:
    """Starts an empty pool for a user, or for nobody if 0. `asked` is of ASKED."""
    _copy_user(pool, tables, user, asked[0].only_seen or eligibility.rules[0].any_repeats)
    _begin(pool, eligibility, tables, tables.users[user].ms, asked[0].now, asked[0].only_seen)


@pinned
@kernel
def begin_query_with(
    pool: Pool,
    eligibility: Eligibility,
    tables: Tables,
    visitor: Visitor,
    items: Array,
    ordered: int,
    user: int,
    now: int,
    only_seen: bool,
) -> None:
    """Likewise, as if the user had just clicked these items at the site's usual pace.

    The first `ordered` are a visit each, and the rest are one more.
    """
    _copy_user(pool, tables, user, True)
    query, seen, repeats, pause = pool.query[0], visitor.seen, visitor.repeats, usual_pause_ms(tables.clock[0])
    visitor.users[0] = tables.users[user]
    seen.spans[0].size, repeats.spans[0].size, who = query.length, query.repeats, visitor.users[0]
    last_visit, ms = ordered if ordered < len(items) else ordered - 1, 0
    for n, item in enumerate(items):
        if n <= ordered:
            ms = max(now - (last_visit - n) * pause, who.ms + 1)
        enter_positive(seen, repeats, who, 0, position(row_of(seen, 0), item), item, CLICKED, ms)
    query.length, query.repeats, query.visits = seen.spans[0].size, repeats.spans[0].size, who.visits
    _begin(pool, eligibility, tables, who.ms, now, only_seen)
