"""The deployment's workers, as far as one of them knows: from the journal, and from its `worker.peers`."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Annotated

import aiohttp
import msgspec
from msgspec import Meta, Struct

from freshrecall.streams.worker.status import Lag, WorkerStatus

PEER_SECONDS = 5.0  # longer than /status takes on a worker whose engine is stuck


class Health(Struct):
    """These fields of a worker's /status."""

    name: str
    ready: bool
    reason: str | None
    broker_up: bool
    partitions: dict[str, list[int]]
    lags: Lag


class KnownWorker(Struct):
    name: Annotated[str | None, Meta(description="Null for a peer that did not answer")]
    url: Annotated[str | None, Meta(description="As in `worker.peers`; null if only the journal names it")] = None
    health: Health | None = None
    error: Annotated[str | None, Meta(description="Why the peer gave no status")] = None


class Workers(Struct):
    """The workers other than this one."""

    workers: list[KnownWorker]


async def ask_peers(urls: Sequence[str], token: str | None) -> list[KnownWorker]:
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(PEER_SECONDS)) as session:
        return await asyncio.gather(*(_ask(session, url) for url in urls))


async def _ask(session: aiohttp.ClientSession, url: str) -> KnownWorker:
    if "@" in url:
        return KnownWorker(None, url.rpartition("@")[2], error="its address must hold no password")
    try:
        # No redirect is followed, so the token goes to the configured address alone.
        async with session.get(f"{url.rstrip('/')}/status", allow_redirects=False) as response:
            if response.status != 200:
                return KnownWorker(None, url, error=f"answers {response.status} {response.reason}")
            health = msgspec.json.decode(await response.read(), type=Health)
    except (aiohttp.ClientError, TimeoutError):
        return KnownWorker(None, url, error="does not answer")
    except ValueError:
        return KnownWorker(None, url, error="does not answer as a worker does")
    return KnownWorker(health.name, url, health)


def other_workers(own: WorkerStatus, peers: Sequence[KnownWorker]) -> Workers:
    """Each once. The peers may include this worker, and an address may lead to any of several."""
    named = {name: KnownWorker(name) for name in own.replicas.workers}
    named |= {peer.name: peer for peer in peers if peer.name}
    silent = [peer for peer in peers if not peer.name]
    return Workers([*(named[name] for name in sorted(named) if name != own.name), *silent])
