"""The migration from format 1, which release 0.1.0 wrote, to format 2.

- Headers and the journal's start give their model version, and a state lists its channels.
- Settings are marked as inherited. A worker that is given none then moves them to today's defaults.
- `format_2_names` renames arrays. `format_2_models` and `format_2_index` add what the models and indexes have gained.
"""

from __future__ import annotations

import numpy as np

from freshrecall.state.storage.format_2_index import extend_indexes
from freshrecall.state.storage.format_2_models import extend_arrays
from freshrecall.state.storage.format_2_names import rename_arrays
from freshrecall.state.storage.saved import Document, LazyArrays

_MODEL_VERSION = 1  # of every build that wrote format 1


def migrate_entry(entry: Document) -> None:
    if entry["type"] == "block":
        entry["span_numbers"] = entry.pop("lanes")
    elif entry["type"] == "start":
        entry["model"] = _MODEL_VERSION
    if "settings" in entry:
        entry["settings"]["inherited"] = True


def migrate_state(header: Document, arrays: LazyArrays) -> None:
    del header["format"]
    header["model"] = _MODEL_VERSION
    channels = sorted({"trending", *header["settings"]["channels"]})
    arrays.put("channels", lambda: np.array(channels, "S64"))
    rename_arrays(arrays, channels)
    extend_arrays(arrays, channels, bool(header["settings"].get("weights")))
    extend_indexes(arrays, channels)
    header["settings"]["inherited"] = True
