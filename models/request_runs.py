"""Groups requests that can be answered together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec import structs

from freshrecall.models.records import Request

_BLANK = Request()


def _shared(request: Request) -> object:
    """What a run has in common. A request for more than a user's usual list has nothing in common with any other."""
    plain = request.user and structs.replace(request, id=None, user=None, k=None, ts=None, profile=None) == _BLANK
    return (request.k, request.ts, request.profile) if plain else object()


def runs_of(requests: Iterable[Request], candidates: int | None = None, usual_k: int = 1) -> Iterator[list[Request]]:
    """The requests in order, in runs whose lists hold at most this many `candidates`, or that are of one request."""
    for _, alike in groupby(requests, _shared):
        run = list(alike)
        size = len(run) if candidates is None else max(candidates // (run[0].k or usual_k), 1)
        yield from (run[start : start + size] for start in range(0, len(run), size))
