from freshrecall.models.evaluation import Period, Report, Scores, SystemReport
from freshrecall.ops.commands.evaluation_report import as_html, as_text


def test_a_report_has_room_for_many_channels_with_long_names():
    names = ["blend", *(f"a_channel_from_outside_{n}" for n in range(30))]
    system = SystemReport(Scores(0.5, 0.01, 0.6, 0.3, 0.2), None, None, 0.4, [0.4, 0.6])
    visits = {"returning_users": 10, "new_users": 0, "new_items": 0}
    report = Report(20, 50, 5, 100, 10, 10, 1.0, visits, [Period(None, 5)] * 2, dict.fromkeys(names, system))
    assert as_html(report, "log", []).count("<polyline") == len(names)
    assert len(set(map(len, as_text(report).splitlines()[3:]))) == 1
