from freshrecall.models.evaluation.splits import MAX_GROUPS, MISSING, OTHERS, UserFeatures, groups_of
from freshrecall.models.records import Forget, Merge, UserRecord


def test_each_value_is_a_group_and_a_list_is_in_several():
    values = ["nl", ["nl", "de", "nl"], None, True, [], 3, 3.0]
    assert groups_of(values) == {"3": [5, 6], "nl": [0, 1], "de": [1], "true": [3], MISSING: [2, 4]}
    assert list(groups_of([10, "9", 10.5, 10])) == ["9", "10", "10.5"]


def test_many_numbers_or_dates_go_into_ranges_and_rare_texts_into_one_group():
    ranges = groups_of(list(range(40, 0, -1)))
    assert list(ranges) == ["1 to 10", "11 to 20", "21 to 30", "31 to 40"]
    assert ranges["1 to 10"] == list(range(30, 40))
    assert next(iter(groups_of([f"2024-01-{day:02}" for day in range(1, 21)]))) == "2024-01-01 to 2024-01-05"
    towns = groups_of([f"town {n}" for n in (*range(30), 29)])
    assert (len(towns), next(iter(towns)), len(towns[OTHERS])) == (MAX_GROUPS, "town 29", 30 - MAX_GROUPS + 1)


def test_features_follow_patches_merges_and_forgetting():
    features = UserFeatures(["plan", "town"])
    features.change(UserRecord("ann", {"plan": "free", "age": 3}))
    before = features.of("ann")
    features.change(UserRecord("guest", {"plan": "none", "town": "Ede"}))
    features.change(Merge("guest", "ann"))
    assert (features.of("ann"), features.of("guest")) == ({"plan": "free", "town": "Ede"}, {})
    features.change(UserRecord("ann", patch={"plan": None}))
    assert (before, features.of("ann")) == ({"plan": "free"}, {"town": "Ede"})
    features.change(Forget("ann"))
    assert features.of("ann") == {}
