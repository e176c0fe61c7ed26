"""What this build stores and learns, in brief. `python -m tests.models.fingerprint` records it."""

import json
from collections import Counter
from pathlib import Path

import numpy as np

from freshrecall.models.channel_names import BUILT_IN
from freshrecall.models.version import MODEL_VERSION
from freshrecall.ops.testing.engines import TIGHT, engine_with, every_record, feed
from freshrecall.state.storage.saved import FORMAT_VERSION
from freshrecall.state.tables.inventory import digest_of, owner_of

RECORDED = Path(__file__).with_suffix(".json")


def fingerprint():
    """Sums, not a digest: the last bits depend on the machine's maths library."""
    engine, sums = engine_with(*BUILT_IN, **TIGHT), Counter()
    feed(engine, every_record(0, 1100))
    for name, array in engine.arrays().items():
        for values in [array[field] for field in array.dtype.names] if array.dtype.names else [array]:
            if values.dtype.kind == "f":
                sums[owner_of(name)] += np.log1p(np.abs(values, dtype=float)).sum()
    shapes = {f"{name} {array.dtype.descr} {array.shape[1:]}": np.empty(0) for name, array in engine.arrays().items()}
    return {
        "format": {"version": FORMAT_VERSION, "arrays": digest_of(shapes)},
        "model": {"version": MODEL_VERSION} | {owner: round(float(total), 3) for owner, total in sorted(sums.items())},
    }


if __name__ == "__main__":
    RECORDED.write_text(json.dumps(fingerprint(), indent=2) + "\n")
