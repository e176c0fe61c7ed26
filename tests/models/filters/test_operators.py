"""Every operator, on every path and channel, held to a plain model of it."""

import operator
import random
import re
from datetime import UTC, datetime

import pytest

from freshrecall.models.channel_names import BUILT_IN
from freshrecall.models.filter_language import parse_filter
from freshrecall.models.records import ItemRecord, Request, RequestError, UserRecord
from freshrecall.models.settings import Profile
from freshrecall.ops.testing.engines import START, ask, engine_with, events

DAY = 86_400
COMPARE = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
DATES = ["2025-12-30", "2025-12-31T12:00:00", "2026-01-01T00:00:00Z", "2026-01-01T03:00:00+02:00", "2026-01-03"]
VALUES = {
    "price": [-3, -0.5, 0, 4, 4.0, 7.5, "7.5", "10", 10, 1e9, "n/a", True],
    "brand": ["acme", "Acme", "zed", "", "u1", "u2", 7],
    "sale": [True, False],
    "published": [*DATES, START - 1000 * DAY, START // 1000, START // 1000 + DAY, "soon"],
}


def text(value):
    return str(value).lower() if isinstance(value, bool) else re.sub(r"^(-?\d+)\.0$", r"\1", str(value))


def number(value):
    return float(value) if re.fullmatch(r"-?[\d.]+", str(value)) else None


def moment(value):
    if isinstance(value, datetime):
        return value
    if value in DATES:
        return (when := datetime.fromisoformat(value)).replace(tzinfo=when.tzinfo or UTC)
    return None


def compares(name, held, bound):
    if moment(bound) and (epoch := number(held) or 0) >= 1e8:
        held = datetime.fromtimestamp(epoch / (1000 if epoch >= 1e11 else 1), UTC)
    if moment(held) and (epoch := number(bound) or 0) >= 1e8:
        bound = datetime.fromtimestamp(epoch / (1000 if epoch >= 1e11 else 1), UTC)
    read = moment if moment(bound) else number
    return read(held) is not None and read(bound) is not None and COMPARE[name](read(held), read(bound))


def listed(value):
    return value if isinstance(value, list) else [] if value is None else [value]


def operands(given, scope):
    for one in listed(given):
        if not isinstance(one, dict):
            yield one
        elif "$now" in one:
            yield datetime.fromtimestamp(START / 1000 + one["$now"], UTC)
        else:
            ((source, name),) = one.items()
            yield from listed(scope[source].get(name))


def meets(values, condition, scope):
    if not isinstance(condition, dict) or condition.keys() & scope.keys():
        return any(text(held) == text(wanted) for held in values for wanted in operands(condition, scope))

    def holds(name, given):
        if name in COMPARE:
            return any(compares(name, held, bound) for held in values for bound in operands(given, scope))
        if name == "$exists":
            return bool(values) == given
        return meets(values, given, scope) == (name in ("$eq", "$in"))

    return all(holds(*pair) for pair in condition.items())


def passes(features, rule, scope):
    def holds(key, given):
        if key in ("$and", "$or", "$nor"):
            return (all if key == "$and" else any)(passes(features, part, scope) for part in given) != (key == "$nor")
        return not passes(features, given, scope) if key == "$not" else meets(listed(features.get(key)), given, scope)

    return all(holds(*pair) for pair in rule.items())


class Draw(random.Random):
    def value(self, name):
        return self.sample(VALUES[name], self.randrange(3)) if self.random() < 0.2 else self.choice(VALUES[name])

    def features(self):
        return {name: self.value(name) for name in VALUES if self.random() < 0.8}

    def reference(self, name):
        return {self.choice(["$user", "$item"]): self.choice([name, name, name, "id", "missing"])}

    def bound(self, name):
        ordered = [value for value in VALUES[name] if number(value) is not None or moment(value)] or [0]
        return self.choice([*self.choices(ordered, k=3), self.reference(name), {"$now": self.choice([-DAY, 0, 3600])}])

    def condition(self, name):
        makers = dict.fromkeys(COMPARE, self.bound) | dict.fromkeys(("$eq", "$ne"), self.value)
        makers |= dict.fromkeys(("$in", "$nin"), lambda name: [*listed(self.value(name)), self.reference(name)])
        makers |= {"$exists": lambda _: self.random() < 0.5, "$not": self.condition}
        operators = {key: makers[key](name) for key in self.sample(sorted(makers), self.choice([1, 1, 2]))}
        return self.choice([operators, operators, operators, self.value(name), self.reference(name)])

    def filter(self):
        rule = {name: self.condition(name) for name in self.sample(sorted(VALUES), self.choice([1, 1, 2]))}
        if self.random() < 0.3:
            join = self.choice(["$and", "$or", "$or", "$nor", "$not"])
            return {join: rule if join == "$not" else [rule, self.filter()]}
        return rule


@pytest.mark.parametrize(("seed", "size"), [(0, 150), (1, 150), (2, 5000)])
def test_a_list_has_only_items_that_pass_and_is_full_while_any_remain(seed, size):
    draw, engine = Draw(seed), engine_with(*BUILT_IN, max_items=20_000)
    items = {f"i{n}": draw.features() if n % 9 else {} for n in range(size)}
    users = {f"u{n}": draw.features() for n in range(6)}
    past = {user: draw.sample(sorted(items), 5) for user in users}
    engine.change([*(ItemRecord(*pair) for pair in items.items() if pair[1]), *map(UserRecord, users, users.values())])
    engine.learn(events(*(("crowd", item, "impression") for item in items), start=START - 10**7))
    engine.learn(events(*((user, item) for user in users for item in past[user]), start=START - 10**6))
    lengths = set()
    for round in range(6 * len(BUILT_IN) if size > 1000 else 20 * len(BUILT_IN)):
        for item in draw.choices([*items, f"new{round}"], k=draw.choice([0, 1, size // 8])):
            patch = {name: draw.choice([None, draw.value(name)]) for name in draw.sample(sorted(VALUES), 2)}
            engine.change([ItemRecord(item, patch=patch)])
            items[item] = {name: value for name, value in (items.get(item, {}) | patch).items() if value is not None}
        channels = [[], [[*BUILT_IN][round // 2 % len(BUILT_IN)]]][round % 2]
        rule, own, user, basket = draw.filter(), draw.filter(), draw.choice([*users]), draw.sample([*items], 2)
        profile, asking = Profile(k=draw.choice([5, 50, 1000]), channels=tuple(channels), filter=rule), {"ts": START}
        paths = [
            (user, past[user], [rule], engine.lists([user], profile, START)[0]),
            (user, past[user], [rule, own], ask(engine, user, profile, filter=own, **asking)),
            ("u99", [], [rule], ask(engine, "u99", profile, **asking)),
            (None, basket, [rule], ask(engine, None, profile, items=basket, **asking)),
            (user, past[user] + basket, [rule], ask(engine, user, profile, history=basket, **asking)),
            (None, basket[:1], [rule, own], engine.similar(basket[0], Request(filter=own), profile, START)),
            (None, basket[:1], [rule], engine.similar(basket[0], Request(relation="together"), profile, START)),
        ]
        for name, seen, rules, answer in paths:
            seed_item = items[seen[-1]] | {"id": seen[-1]} if seen else {}
            scope = {"$user": users.get(name, {}) | {"id": name}, "$item": seed_item}
            eligible = {item for item, held in items.items() if passes(held, {"$and": rules}, scope)} - set(seen)
            assert set(answer.items) <= eligible, rules
            assert len(set(answer.items)) == len(answer.items) == min(profile.k, len(eligible)), rules
            lengths.add(len(answer.items))
    assert len(lengths) > 10


@pytest.mark.parametrize(
    ("rule", "named"),
    [
        ({"price": {"gte": 5}}, "did you mean `$gte`"),
        ({"price": {"$ge": 5}}, "did you mean `$gte`"),
        ({"price": {"$GT": 5}}, "did you mean `$gt`"),
        ({"price": {">=": 5}}, "did you mean `$gte`"),
        ({"price": {"$near": 5}}, "no operator `$near`"),
        ({"or": [{"sale": True}]}, "did you mean `$or`"),
        ({"$gt": 5}, "outside a feature"),
        ({"$or": []}, "array of 1 to"),
        ({"$or": [5]}, "expected an object"),
        ({"seller": {"$ne": {"user": "id"}}}, "did you mean `$user`"),
        ({"price": {"$lt": "cheap"}}, "a number or an ISO 8601 date"),
        ({"price": {"$lt": [1, 2]}}, "not a value"),
        ({"price": {"$ne": None}}, "not a value"),
        ({"price": {"$exists": "no"}}, "true or false"),
        ({"added": {"$gt": {"$now": "-1d"}}}, "seconds"),
        ({"size": list(range(20_000))}, "16,384"),
        (eval("{'$not': " * 20 + "{}" + "}" * 20), "nested"),
    ],
)
def test_a_mistake_is_refused_by_name(rule, named):
    with pytest.raises(RequestError, match=re.escape(named)):
        parse_filter(rule)


def test_names_are_read_as_in_records_and_a_list_of_sizes_is_no_embedding():
    engine, sizes = engine_with(), [38 + n / 2 for n in range(12)]
    engine.change([ItemRecord("a", {"size.eu": 42, "release_year": 1999}), ItemRecord("b", {"sizes": sizes})])
    assert ask(engine, "u", filter={"size": {"eu": {"$gt": 40}}, "Release Year": 1999}).items == ["a"]
    assert ask(engine, "u", filter={"sizes": 39.5}).items == ["b"]
    assert ask(engine, "u", filter={"size": {"us": 9}}).items == []
    with pytest.raises(RequestError, match=r"did you mean `\$gte`"):
        ask(engine, "u", filter={"release_year": {"min": 1990}})


def test_a_profile_can_keep_mistyped_ids_out():
    engine = engine_with()
    engine.change([ItemRecord("tent", {"price": 9}), ItemRecord("stove", hidden=False)])
    engine.learn(events(("ann", "tent"), ("ann", "tnet")))
    assert "tnet" in ask(engine, "bob").items
    assert sorted(ask(engine, "bob", Profile(catalogued_only=True)).items) == ["stove", "tent"]
