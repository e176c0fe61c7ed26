import pytest

from freshrecall.ops.config.settings import load_settings, settings_from
from freshrecall.state.errors import FreshrecallError
from freshrecall.streams.kafka.topics import topic_names

ON_THE_CLUSTER = ["shop.views", "shop.views.dlq", "shopping", "db.products", "__consumer_offsets", "_schemas"]
OURS = ["freshrecall.journal", "freshrecall.candidates.b", "freshrecall.dead-letters", "freshrecall.events"]


def topics_of(**roles):
    return topic_names(settings_from({"kafka": {"topics": roles}}).kafka)


@pytest.mark.parametrize(
    ("events", "read"),
    [
        ("shop.views", []),
        (["shop.views", "freshrecall.events"], ["shop.views"]),
        (r"shop\.(views|carts)", ["shop.views"]),
        (r"^shop\.", ["shop.views", "shop.views.dlq"]),
        (["shopping", r".*\.dlq"], ["shop.views.dlq", "shopping"]),
        (".*", ON_THE_CLUSTER[:4]),
    ],
)
def test_a_list_or_a_pattern_names_others_topics_and_never_ours(events, read):
    topics = topics_of(events=events)
    assert list(filter(topics.belongs_to_others, [*ON_THE_CLUSTER, *OURS])) == read
    assert topics.events == ("freshrecall.events" if read else events)


def test_a_topic_that_both_roles_match_is_a_catalogue():
    topics = topics_of(events=".*", catalog=["db.products"])
    assert list(filter(topics.is_catalog, [*ON_THE_CLUSTER, *OURS])) == ["db.products"]


def test_a_variable_takes_a_list():
    settings = load_settings(environ={"FRESHRECALL_KAFKA_TOPICS_EVENTS": "a,b"})
    assert topic_names(settings.kafka).other_events == ("a", "b")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"kafka": {"topics": {"events": "shop.(views"}}}, "nor a regular expression"),
        ({"kafka": {"topics": {"journal": ["a"]}}}, "must be one name"),
        ({"kafka": {"topics": {"events": ["freshrecall.journal"]}}}, "two roles"),
        ({"topic_fields": {"shop": {"views": {"user": "visitor"}}}}, "needs quotes"),
        ({"kafka": {"start": "yesterday"}}, "earliest, latest, or a time"),
        ({"kafka": {"topics": {"events": ["views"]}}, "topic_fields": {"veiws": {}}}, "has veiws, but the topics are"),
    ],
)
def test_a_bad_setting_is_refused(table, cause):
    with pytest.raises(FreshrecallError, match=cause):
        settings_from(table)
