"""What users can see of a model that learned the shop's first rounds, and how alike two models must be."""

import json
import urllib.request
from statistics import mean

from tests.upgrade.shop import CATEGORIES, COLOURS, EPOCH_MS, FAR_MS, ROUND_MS

# "Nearly the same lists": in every group, the mean share of a release's top 20 that is still in the top 20. It leaves
# room for a later model to rank differently. test_fixtures.py shows that a model which lost a part falls below it.
TOP = 20
LEAST_OVERLAP = 0.75
# `content` scores exactly where 0.1.0 used a rough projection, and the blend has a deeper pool and more inputs.
RESCORED = {"content": 0.12, "supplied vectors": 0.35, "blend": 0.55, "baskets": 0.55, "ncf": 0.55, "nfm": 0.65}
# Where this build has learned the journal's last rounds itself. It trains embeddings far harder than 0.1.0 did, and a
# supplied vector that it has had whole does not match one of which 0.1.0 kept a projection.
RELEARNED = dict.fromkeys(("mf", "fm", "ffm"), 0.1) | {"supplied vectors": 0}
RELEARNED |= dict.fromkeys(("nfm", "ncf", "youtube", "two_tower", "user features", "blend", "baskets"), 0.25)

WHOLE_SHELF = 1000  # more than any of the filters below matches, so that the answer is exact


def surveyed_users(shop, rounds):
    """Users from every round, evicted ones among them, and all newcomers and guests."""
    shoppers = [f"u{number}" for number in range(0, shop.busy_users(rounds).stop, shop.rounds // 3 | 1)]
    return [*shoppers, *(f"newcomer{n}" for n in range(2 * rounds)), *(f"guest{n}" for n in range(rounds))]


def regulars(shop):
    """The numbers of about 100 users who were busy in the last rounds of the history."""
    busy = shop.busy_users(shop.rounds)
    return busy[: len(busy) // 2 : len(busy) // 200 + 2 | 1]


def newcomers(rounds):
    return [f"newcomer{number}" for number in range(2 * rounds - CATEGORIES, 2 * rounds)]


def shelf_requests(shop, rounds):
    """By name, requests for all that is eligible. They show features, withdrawals, and what a user may not be given."""
    categories = [{"category": f"c{number}"} for number in range(CATEGORIES)]
    filters = [
        *categories,
        *({"colour": colour, "sale": True} for colour in COLOURS),
        *({"tags": ["t1", f"t{number}"]} for number in (2, 55)),
        *({"price": price} for price in (5.0, 57.5)),
        {"size.eu": 42},
    ]
    whole = {"k": WHOLE_SHELF, "ts": EPOCH_MS + rounds * ROUND_MS}
    requests = {json.dumps(one): whole | {"items": [], "filter": one} for one in filters}
    for one in categories:
        requests[f"{json.dumps(one)} after expiry"] = whole | {"items": [], "filter": one, "ts": FAR_MS}
    for number in regulars(shop):
        requests[f"u{number}"] = whole | {"user": f"u{number}", "filter": categories[number % CATEGORIES]}
    return requests


def list_requests(shop, rounds):
    """By group, requests whose answers rest on what was learned."""
    users = [{"user": f"u{number}"} for number in regulars(shop)]
    groups = {name: [user | {"channels": [name]} for user in users] for name in shop.channels}
    groups["trending"] = [
        {"items": [], "channels": ["trending"], "filter": {"category": f"c{number}"}} for number in range(CATEGORIES)
    ]
    groups["blend"] = users
    groups["baskets"] = [{"items": [f"i{n}", f"i{n + CATEGORIES}"]} for n in shop.busy_items(rounds - 5)[:350:7]]
    groups["user features"] = [{"user": user, "channels": ["two_tower"]} for user in newcomers(rounds)]
    groups["supplied vectors"] = [
        {"items": [f"photo{round}-{number}"], "channels": ["content"]}
        for round in range(rounds - 5, rounds)
        for number in range(10)
    ]
    top = {"k": TOP, "ts": EPOCH_MS + rounds * ROUND_MS}
    return {name: [request | top for request in requests] for name, requests in groups.items()}


def answers(ask, shop, rounds):
    """The part of a survey that needs only lists. `ask` turns requests into the items of their answers."""
    shelves = shelf_requests(shop, rounds)
    return {
        "shelves": dict(zip(shelves, map(sorted, ask(list(shelves.values()))), strict=True)),
        "lists": {name: ask(requests) for name, requests in list_requests(shop, rounds).items()},
    }


def ask_worker(worker, requests):
    # Not `http_calls.call`, which would hold a release's answers to this build's OpenAPI document.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"{worker.url}/candidates", json.dumps(requests).encode(), timeout=120) as response:
        return [answer["items"] for answer in json.load(response)]


def history(worker, user):
    """None for a user who is not known."""
    answer = worker.get(f"/users/{user}/history?limit=10000")
    kinds = {kind: kind for kind in ("dislike", "impression")}  # release 0.1.0 tells no others apart
    entries = [[entry["item"], kinds.get(entry["kind"], "positive"), entry["ts"]] for entry in answer["history"]]
    return entries if answer["known"] else None


def survey_worker(worker, shop, rounds):
    status = worker.get("/status")
    return answers(lambda requests: ask_worker(worker, requests), shop, rounds) | {
        "counts": {name: status[name] for name in ("seq", "events", "users", "items")},
        "histories": {user: history(worker, user) for user in surveyed_users(shop, rounds)},
    }


def survey_recommender(recommender, shop, rounds):
    return answers(lambda requests: [recommender.candidates(**one).items for one in requests], shop, rounds)


def overlaps(before, after):
    """By group, the mean share of a list's items that the other survey's list has too."""
    return {
        name: mean(len(set(old) & set(new)) / len(old) for old, new in zip(lists, after["lists"][name], strict=True))
        for name, lists in before["lists"].items()
    }


def below_their_bounds(before, after, relearned=False):
    """The groups whose lists overlap too little."""
    found, bounds = overlaps(before, after), RESCORED | (RELEARNED if relearned else {})
    print("overlap of lists:", {name: round(share, 3) for name, share in found.items()})
    return {name for name, share in found.items() if share < bounds.get(name, LEAST_OVERLAP)}


def assert_kept(before, after, relearned=False):
    """All that `after` looked at is exactly as it was, but for the lists, which are nearly so."""
    for part in after.keys() - {"lists"}:
        changed = [name for name in before[part] if before[part][name] != after[part][name]]
        assert not changed, (
            f"{len(changed)} of {len(before[part])} {part} changed, such as {changed[0]}: "
            f"from {before[part][changed[0]]} to {after[part][changed[0]]}"
        )
    assert not (groups := below_their_bounds(before, after, relearned)), groups
