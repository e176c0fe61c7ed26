"""A report as one HTML file that needs nothing else."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from html import escape
from itertools import chain, cycle

from freshrecall.models.channel_names import BLEND
from freshrecall.models.evaluation.protocol import headline_segment
from freshrecall.models.evaluation.report import Report
from freshrecall.ops.evaluation.tables import (
    TITLES,
    Table,
    difference_table,
    overview,
    score_tables,
    split_tables,
    verdict,
)

COLOURS = "#2563eb #d97706 #059669 #dc2626 #9333ea #0891b2 #db2777 #65a30d #a16207 #64748b #f97316"
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 920, 380, 48, 104, 12, 30  # of the chart, in pixels
LABEL_HEIGHT = 15
GRID_STEPS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)  # of recall; the finest that needs few enough lines is used
MAX_GRID_LINES, MAX_TIME_LABELS = 6, 7
DATES_ONLY_MS = 10 * 86_400_000  # a log that spans more than this is labelled without times of day
STYLE = """
:root { color-scheme: light dark; --ink: light-dark(#111827, #f3f4f6); --soft: light-dark(#596273, #a3abb9);
  --rule: light-dark(#e5e7eb, #333a46); }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: light-dark(#fff, #14171d);
  max-width: 920px; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; margin-bottom: .2rem; overflow-wrap: anywhere; }
h2 { font-size: 1.1rem; margin: 2rem 0 0; overflow-wrap: anywhere; }
p, li { color: var(--soft); margin: .2rem 0 .6rem; overflow-wrap: anywhere; }
section { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: right; padding: .3rem .6rem; border-bottom: 1px solid var(--rule); }
td { white-space: pre; }
th:first-child { text-align: left; width: 14rem; }
tbody th { font-weight: 400; }
.verdict { color: var(--ink); font-weight: 600; margin-top: 1.5rem; }
.best { font-weight: 700; }
svg { width: 100%; font-size: 12px; }
"""


def as_html(report: Report, title: str, inputs: Sequence[str]) -> str:
    headline, *others = map(_html_table, score_tables(report))
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Candidate quality: {escape(title)}</title>
<style>{STYLE}</style>
<h1>Candidate quality: {escape(title)}</h1>
<p>{escape(overview(report))}</p>
{_list("Warnings", report.warnings)}
{_comparison(report)}
{headline}
<h2>Recall@{report.k} over time</h2>
<p>{TITLES[headline_segment(report.task)]}. Each step along the axis covers the same number of events.</p>
{_chart(report)}
{"".join([*others, *map(_html_table, split_tables(report))])}
<h2>Method</h2>
<p>Events that share a user and a time form a visit. Just before a visit is learned, the blend and each channel
are asked for {report.depth} candidates. The targets are the visit's positive items, less those that the rule for
repeats bars. Where a channel has too few candidates, trending items fill its list. The baselines are plain counts,
with no model. Coverage is the share of all items that reached some top {report.k}. Intervals allow for the visits of
one user being alike.</p>
{_list("Input", inputs)}
</html>
"""


def _list(title: str, lines: Sequence[str]) -> str:
    items = "".join(f"<li>{escape(line)}</li>" for line in lines)
    return f"<h2>{title}</h2><ul>{items}</ul>" if lines else ""


def _comparison(report: Report) -> str:
    if not (other := report.comparison):
        return ""
    table, changes = _html_table(difference_table(report, other)), _list("Settings that differ", other.changes)
    return f"<p class=verdict>{escape(verdict(report, other))}</p>{table}{changes}"


def _html_table(table: Table) -> str:
    columns = zip(*(row for _, row in table.rows), strict=True)
    best = [max(map(float, column)) if table.ranked else 0 for column in columns]

    def cells(row: list[str]) -> str:
        marks = (" class=best" if top and float(cell) == top else "" for cell, top in zip(row, best, strict=True))
        return "".join(f"<td{mark}>{cell}</td>" for mark, cell in zip(marks, row, strict=True))

    head = "".join(f"<th>{name}</th>" for name in ["", *table.columns])
    body = "".join(f"<tr><th scope=row>{escape(label)}</th>{cells(row)}</tr>" for label, row in table.rows)
    return (
        f"<h2>{escape(table.title)}</h2><p>{escape(table.note[0].upper() + table.note[1:])}</p>"
        f"<section><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></section>\n"
    )


def _chart(report: Report) -> str:
    curves = {name: system.recall_over_time for name, system in report.systems.items()}
    highest = max(map(max, curves.values()))
    step = next(step for step in GRID_STEPS if highest <= MAX_GRID_LINES * step)
    ticks = max(math.ceil(highest / step), 1)
    count = len(report.periods)

    def x(n: int) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * (n / (count - 1) if count > 1 else 0.5), 1)

    def y(recall: float) -> float:
        return round(HEIGHT - BOTTOM - (HEIGHT - TOP - BOTTOM) * recall / (ticks * step), 1)

    parts = []
    for level in (tick * step for tick in range(ticks + 1)):
        parts.append(f'<path d="M{LEFT} {y(level)}H{WIDTH - RIGHT}" stroke="var(--rule)"/>')
        parts.append(f'<text x="{LEFT - 8}" y="{y(level) + 4}" text-anchor="end" fill="var(--soft)">{level:g}</text>')
    labels = _period_labels(report)
    for n in range(0, count, math.ceil(count / MAX_TIME_LABELS)):
        parts.append(f'<text x="{x(n)}" y="{HEIGHT - 8}" text-anchor="middle" fill="var(--soft)">{labels[n]}</text>')
    colours = dict(zip(curves, chain(["var(--ink)"], cycle(COLOURS.split())), strict=False))
    label_y = float(HEIGHT)
    for name, curve in sorted(curves.items(), key=lambda pair: pair[1][-1]):
        points = " ".join(f"{x(n)},{y(recall)}" for n, recall in enumerate(curve))
        width = 3 if name == BLEND else 1.5
        label_y = min(y(curve[-1]) + 4, label_y - LABEL_HEIGHT)  # from the bottom up, so that none overlap
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colours[name]}" stroke-width="{width}"/>')
        parts.append(f'<text x="{WIDTH - RIGHT + 10}" y="{label_y}" fill="{colours[name]}">{name}</text>')
        parts += (
            f'<circle cx="{x(n)}" cy="{y(recall)}" r="{width + 1}" fill="{colours[name]}">'
            f"<title>{name}, {labels[n]}: {recall:.3f} over {report.periods[n].visits:,} visits</title></circle>"
            for n, recall in enumerate(curve)
        )
    above = min(label_y - LABEL_HEIGHT, 0)
    box = f"0 {above} {WIDTH} {HEIGHT - above}"
    return f'<svg viewBox="{box}" role="img" aria-label="Recall over time, by channel">{"".join(parts)}</svg>'


def _period_labels(report: Report) -> list[str]:
    times = [period.ts for period in report.periods if period.ts is not None]
    if len(times) < len(report.periods):
        return [f"part {n + 1}" for n in range(len(report.periods))]
    form = "%Y-%m-%d" if max(times) - min(times) > DATES_ONLY_MS else "%b %d %H:%M"
    return [datetime.fromtimestamp(ts / 1000, UTC).strftime(form) for ts in times]
