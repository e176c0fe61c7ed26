"""The bounds-checked mode, for tests. `NUMBA_BOUNDSCHECK=1` turns it on.

numba then checks every index in a kernel. Our intrinsics address memory themselves, so they add their own checks.
"""

from __future__ import annotations

from typing import Any

import numba

CHECKED = bool(numba.config.BOUNDSCHECK)


def check_range(context: Any, builder: Any, start: Any, count: Any, size: Any) -> None:
    """In the checked mode, emits code that raises IndexError unless `count` elements from `start` lie within `size`."""
    if CHECKED:
        before = builder.icmp_signed("<", start, start.type(0))
        beyond = builder.icmp_signed(">", builder.add(start, count), size)
        with builder.if_then(builder.or_(before, beyond), likely=False):
            context.call_conv.return_user_exc(builder, IndexError, ("an intrinsic's index is out of bounds",))
