import json

import pytest

from freshrecall.models.records import Events, Request
from freshrecall.streams.wire.decoder import Decoder
from freshrecall.streams.wire.encoder import messages
from freshrecall.streams.wire.types import WireSettings

NOW = 1_767_225_600_000
CLICK = {"user": "u", "item": "i", "ts": NOW}
TRACK = CLICK | {"type": "track", "context": {"ip": "192.0.2.1", "device": {"type": "phone"}, "locale": "nl"}}


def decoded(*records, **settings):
    values = [record if isinstance(record, bytes) else json.dumps(record).encode() for record in records]
    return Decoder(WireSettings(**settings)).decode(values, NOW)


def test_a_context_is_flattened_as_features_are_and_survives_being_written_out():
    contexts = [{"Device Type": "phone", "geo": {"country": "NL"}, "gone": None}, None, {}, "home page"]
    (run,) = decoded(*(CLICK | {"context": context} for context in contexts)).records
    assert run.contexts == [{"device_type": "phone", "geo.country": "NL"}, None, None, {"context": "home page"}]
    assert decoded(*messages(run).values).records == [run]


def test_a_bad_context_or_neighbour_costs_only_its_own_record():
    good, wide = CLICK | {"context": {"a": 1}}, CLICK | {"context": {f"f{n}": n for n in range(300)}}
    batch = decoded(good, wide, b"{", {"type": "request", "history": [1], "context": {"b": 2}}, good)
    assert [(reject.position, reject.cause) for reject in batch.rejects] == [(1, "too_large"), (2, "not_json")]
    run = Events(["u"], ["i"], ["click"], [NOW], [""], [{"a": 1}])
    assert batch.records == [run, Request(history=["1"], context={"b": 2}), run]


@pytest.mark.parametrize(
    ("named", "contexts"),
    [
        (None, []),
        ("", []),
        (("context.device.type", "context.locale"), [{"device.type": "phone", "locale": "nl"}]),
        ("context.device", [{"type": "phone"}]),
    ],
)
def test_a_trackers_context_is_read_only_as_far_as_it_is_named(named, contexts):
    assert decoded(TRACK, event_types=("track",), context=named).records[0].contexts == contexts
