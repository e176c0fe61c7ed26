"""The migration from format 1, which release 0.1.0 wrote, to format 2."""

from __future__ import annotations

import numpy as np

from freshrecall.state.storage.saved import Document, LazyArrays

_MODEL_VERSION = 1  # of every build that wrote format 1


def migrate_entry(entry: Document) -> None:
    if entry["type"] == "block":
        entry["span_numbers"] = entry.pop("lanes")
    elif entry["type"] == "start":
        entry["model"] = _MODEL_VERSION


def migrate_state(header: Document, arrays: LazyArrays) -> None:
    del header["format"]
    header["model"] = _MODEL_VERSION
    channels = sorted({"trending", *header["settings"]["channels"]})
    arrays.put("channels", lambda: np.array(channels, "S64"))
