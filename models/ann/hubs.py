"""Chooses the hubs, and keeps their copies up to date."""

from __future__ import annotations

from freshrecall.models.ann.index import CELL, CODE_LEVELS, HUBS, Index, hub_slots, is_large, quantise
from freshrecall.state.jit.kernel import inlined

_MIN_UPDATES = 32
_CLAIM_DECAY, _LARGE_CLAIM_DECAY = 0.995, 0.9995  # each time that another item fails to replace a hub


@inlined
def is_hub(index: Index, item: int) -> bool:
    held = False
    for slot in range(item % HUBS, hub_slots(index) * index.meta[0].has_hubs, HUBS):
        held |= index.hubs[slot].item == item
    return held


@inlined
def compete_for_hub(index: Index, item: int) -> None:
    """The item renews its claim, or challenges the weakest of the hubs whose slots it could have."""
    slots, updates, weakest = range(item % HUBS, hub_slots(index), HUBS), index.places[item].updates, item % HUBS
    for slot in slots:
        if index.hubs[slot].item == item:
            weakest = slot
            break
        if index.hubs[slot].claim < index.hubs[weakest].claim:
            weakest = slot
    hub, decay = index.hubs[weakest], _LARGE_CLAIM_DECAY if is_large(index) else _CLAIM_DECAY
    if updates > max(hub.claim, _MIN_UPDATES):
        hub.item, hub.claim, index.meta[0].has_hubs = item, updates, True
    else:
        for slot in slots:
            index.hubs[slot].claim = max(index.hubs[slot].claim * decay, _MIN_UPDATES)


@inlined
def copy_if_hub(index: Index, item: int) -> None:
    for slot in range(item % HUBS, hub_slots(index), HUBS):
        if index.hubs[slot].item == item:
            index.hub_scales[slot] = quantise(index.vectors[item], index.hub_codes[slot], CODE_LEVELS)
            index.hubs[slot].cell = index.places[item].slot // CELL


@inlined
def remove_if_hub(index: Index, item: int) -> None:
    for slot in range(item % HUBS, hub_slots(index), HUBS):
        if index.hubs[slot].item == item:
            index.hubs[slot].item = index.hub_scales[slot] = index.hub_codes[slot] = 0
