from msgspec.structs import replace

from freshrecall.models.evaluation.report import Comparison, Difference, Group, Period, Report, Scores, SystemReport
from freshrecall.ops.evaluation.page import as_html
from freshrecall.ops.evaluation.tables import verdict
from freshrecall.ops.evaluation.text import WIDTH, as_text

SCORES = Scores(0.5, 0.01, 0.6, 0.3, 0.2, 0.02)
SYSTEM = SystemReport(SCORES, None, None, 0.4, [0.4, 0.6])
COUNTS = {"returning_users": 100, "new_users": 0, "new_items": 0}
REPORT = Report(20, 50, 5, 100, 10, 10, 1.0, COUNTS, [Period(None, 5)] * 2, {"blend": SYSTEM}, tested_users=COUNTS)


def compared(difference, name="b.toml"):
    metrics = dict.fromkeys(("recall", "deep_recall", "ndcg", "mrr"), difference)
    return Comparison(name, [name], 50, {"blend": SYSTEM}, {"returning_users": {"blend": metrics}})


def test_a_report_has_room_for_many_channels_with_long_names():
    names = ["blend", *(f"a_channel_from_outside_{n}" for n in range(30))]
    report = replace(REPORT, systems=dict.fromkeys(names, SYSTEM))
    assert as_html(report, "log", []).count("<polyline") == len(names)
    table = as_text(report).splitlines()[-len(names) - 1 :]
    assert len(set(map(len, table))) == 1


def test_users_text_stays_text_and_within_the_width():
    awkward = "<img>\x1b[2J" + "long" * 30
    other = compared(Difference(0.1, 0.05, 0.15), awkward)
    group = Group(100, 30, SCORES, {}, SCORES, other.differences["returning_users"]["blend"])
    report = replace(REPORT, comparison=other, splits={awkward: {awkward: group}}, warnings=[awkward])
    text, html = as_text(report), as_html(report, "log", [])
    assert ("\x1b" in text, "\\x1b[2J" in text, "<img" in html, "&lt;img&gt;" in html) == (False, True, False, True)
    assert max(map(len, text.splitlines())) <= WIDTH


def test_the_verdict_claims_a_change_only_if_the_interval_leaves_out_0():
    for difference, words in {
        (0.02, 0.01, 0.03): "b.toml raises the blend's Recall@20 for returning users by 0.0200",
        (-0.02, -0.03, -0.01): "b.toml lowers",
        (0.02, -0.01, 0.05): "This log does not show",
        (0.0, 0.0, 0.0): "b.toml leaves",
        (0.02, None, None): "Too few users",
    }.items():
        assert verdict(REPORT, compared(Difference(*difference))).startswith(words)
