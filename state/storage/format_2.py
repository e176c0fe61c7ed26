"""The migration from format 1, which release 0.1.0 wrote, to format 2.

- Headers and the journal's start give their model version, and a state lists its channels.
- Settings that had 0.1.0's defaults take today's. The channels that this turns on start empty.
- `format_2_names` renames arrays, and `format_2_models` adds what the models have gained.
"""

from __future__ import annotations

import numpy as np

from freshrecall.state.storage.format_2_models import extend_arrays
from freshrecall.state.storage.format_2_names import rename_arrays
from freshrecall.state.storage.saved import Document, LazyArrays

_MODEL_VERSION = 1  # of every build that wrote format 1
_OLD_CHANNELS = {"itemcf", "two_tower", "content", "trending"}
_NEW_CHANNELS = ["itemcf", "fm", "two_tower", "content", "repeat", "trending"]
_NOW_OFF = {"subsample": 1e-3, "hard_negatives": 0.1}  # with their old defaults


def migrate_entry(entry: Document) -> None:
    if entry["type"] == "block":
        entry["span_numbers"] = entry.pop("lanes")
    elif entry["type"] == "start":
        entry["model"] = _MODEL_VERSION
    if "settings" in entry:
        _follow_defaults(entry["settings"])


def migrate_state(header: Document, arrays: LazyArrays) -> None:
    del header["format"]
    header["model"] = _MODEL_VERSION
    channels = sorted({"trending", *header["settings"]["channels"]})
    arrays.put("channels", lambda: np.array(channels, "S64"))
    rename_arrays(arrays, channels)
    extend_arrays(arrays, channels)
    _follow_defaults(header["settings"])


def _follow_defaults(settings: Document) -> None:
    """Otherwise a worker that is given no settings would disagree with its own deployment."""
    if set(settings.get("channels", ())) == _OLD_CHANNELS:
        settings["channels"] = _NEW_CHANNELS
    settings |= {name: 0.0 for name, default in _NOW_OFF.items() if settings.get(name) == default}
