"""For programs that query a published Milvus collection by item id."""

from __future__ import annotations

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})


def items_filter(items: list[str]) -> str:
    """pymilvus does not escape the ids that it puts in a filter."""
    return "item in [" + ",".join(f'"{item.translate(_ESCAPES)}"' for item in items) + "]"
