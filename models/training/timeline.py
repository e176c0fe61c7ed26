"""Tells live events from backfilled ones, and keeps the clock by which popularity decays.

An event from over a day before the newest is backfilled: it joins its user's history and teaches what goes with what,
but says nothing of what is popular now. That takes some live traffic to witness the present. Without it, as when one
test click came before last year's log, the log is learned as if it were live.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from freshrecall.models.store.shared import DAY_MS, SESSION_SECONDS
from freshrecall.state.jit.kernel import f32, inlined

_BACKFILL_MS = DAY_MS
_MIN_WITNESSES, _WITNESS_MEMORY_MS = 50, 30 * DAY_MS
# Nothing is learned in a silence, so little should be forgotten. One counts as at most this many times the longest of
# the recent ones, and never as over a day. That longest one fades at each gap between events.
_SILENCE_GROWTH, _SILENCE_DECAY, _MIN_SILENCE_MS = 4, 0.998, 60_000
_PAUSE_RATE = 0.01
_AT_ONCE_MS = 1000


@inlined
def is_backfilled(clock: Any, ms: int) -> bool:
    return bool(clock.ms - ms > _BACKFILL_MS and clock.witnesses >= _MIN_WITNESSES)


@inlined
def advance_time(clock: Any, ms: int) -> None:
    """Takes the time of any event."""
    if is_backfilled(clock, ms):
        return
    if ms > clock.ms:
        clock.witnesses /= 1 + (ms - clock.ms) / _WITNESS_MEMORY_MS
        clock.ms = ms
    clock.witnesses += clock.ms - ms <= _BACKFILL_MS
    if ms > clock.present_ms or clock.present_ms - ms > _BACKFILL_MS:
        gap = min(max(ms - clock.present_ms, 0), _SILENCE_GROWTH * clock.silence_ms or DAY_MS, DAY_MS)
        clock.site_ms, clock.present_ms = clock.site_ms + int(gap), ms
        clock.silence_ms = max(gap, clock.silence_ms * _SILENCE_DECAY, _MIN_SILENCE_MS)


@inlined
def note_pause(clock: Any, pause_ms: int) -> None:
    """Takes the time since a user's last visit."""
    if 0 < pause_ms < 1000 * SESSION_SECONDS:
        clock.log_pause += (np.log2(f32(pause_ms)) - clock.log_pause) * _PAUSE_RATE


@inlined
def usual_pause_ms(clock: Any) -> int:
    return int(np.exp2(clock.log_pause))


@inlined
def next_visit_ms(clock: Any, last_ms: int, now: int) -> int:
    """When a user who asks now will choose. One who has only just clicked will do so after the usual pause."""
    return now if now - last_ms >= _AT_ONCE_MS else max(now, last_ms + usual_pause_ms(clock))
