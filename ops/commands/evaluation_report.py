"""An evaluation's results for people: as text, and as one HTML file that needs nothing else."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from html import escape
from itertools import chain, cycle
from typing import NamedTuple

from freshrecall.models.channel_names import BLEND
from freshrecall.models.evaluation import Report

COLOURS = "#2563eb #d97706 #059669 #dc2626 #9333ea #0891b2 #db2777 #65a30d #a16207 #64748b #f97316"
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 920, 380, 48, 104, 12, 30  # of the chart, in pixels
LABEL_HEIGHT = 15
GRID_STEPS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)  # of recall; the finest that needs few enough lines is used
MAX_GRID_LINES, MAX_TIME_LABELS = 6, 7
DATES_ONLY_MS = 10 * 86_400_000  # a log that spans more than this is labelled without times of day
Z_95 = 1.96  # standard errors in half of a 95% confidence interval
STYLE = """
:root { color-scheme: light dark; --ink: light-dark(#111827, #f3f4f6); --soft: light-dark(#596273, #a3abb9);
  --rule: light-dark(#e5e7eb, #333a46); }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: light-dark(#fff, #14171d);
  max-width: 920px; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; margin-bottom: .2rem; overflow-wrap: anywhere; }
h2 { font-size: 1.1rem; margin: 2rem 0 0; }
p, li { color: var(--soft); margin: .2rem 0 .6rem; overflow-wrap: anywhere; }
section { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: right; padding: .3rem .6rem; border-bottom: 1px solid var(--rule); }
th:first-child { text-align: left; width: 8rem; }
tbody th { font-weight: 400; }
.best { font-weight: 700; }
svg { width: 100%; font-size: 12px; }
"""


class ScoreTable(NamedTuple):
    title: str
    note: str
    columns: list[str]
    rows: dict[str, list[float]]


def tables(report: Report) -> list[ScoreTable]:
    k = report.k
    segments = {
        "returning_users": "each asked for just before it was learned",
        "new_users": "first visits, with no history to go on",
        "new_items": f"by returning users, counting only items with fewer than {report.new_below} clicks so far",
    }
    found = []
    for segment, note in segments.items():
        if not report.visits[segment]:
            continue
        columns, rows = [f"Recall@{k}", f"Recall@{report.depth}", f"NDCG@{k}", f"MRR@{k}"], {}
        for name, system in report.systems.items():
            scores = getattr(system, segment)
            rows[name] = [scores.recall, scores.deep_recall, scores.ndcg, scores.mrr]
            rows[name] += [system.coverage] if segment == "returning_users" else []
        columns += [f"Coverage@{k}"] if segment == "returning_users" else []
        margin = Z_95 * getattr(report.systems[BLEND], segment).recall_error
        note = f"{report.visits[segment]:,} visits, {note}. The blend's recall is ±{margin:.3f} (95%)."
        found.append(ScoreTable(segment.replace("_", " ").capitalize(), note, columns, rows))
    return found


def overview(report: Report) -> str:
    tested = "Every visit" if report.sampled == 1 else f"A random {report.sampled:.1%} of the visits"
    return (
        f"{report.events:,} events, {report.users:,} users, {report.items:,} items. "
        f"{tested} in the second half was tested."
    )


def as_text(report: Report) -> str:
    lines, width = [overview(report)], max(map(len, report.systems)) + 1
    for table in tables(report):
        lines += ["", f"{table.title}: {table.note}", " " * width + "".join(f"{name:>13}" for name in table.columns)]
        lines += [name.ljust(width) + "".join(f"{value:>13.4f}" for value in row) for name, row in table.rows.items()]
    return "\n".join(lines)


def as_html(report: Report, title: str, inputs: Sequence[str]) -> str:
    headline, *others = map(_html_table, tables(report))
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Candidate quality: {escape(title)}</title>
<style>{STYLE}</style>
<h1>Candidate quality: {escape(title)}</h1>
<p>{overview(report)}</p>
{headline}
<h2>Recall@{report.k} over time</h2>
<p>Returning users. Each step along the axis covers the same number of events.</p>
{_chart(report)}
{"".join(others)}
<h2>Method</h2>
<p>Events that share a user and a time form a visit. Just before a visit is learned, the blend and each channel
are asked for {report.depth} candidates, and the visit's positive items that are new to the user are the targets.
Where a channel has too few candidates, trending items fill its list. Coverage is the share of all items that
reached some top {report.k}.</p>
<h2>Input</h2>
<ul>{"".join(f"<li>{escape(line)}</li>" for line in inputs)}</ul>
</html>
"""


def _html_table(table: ScoreTable) -> str:
    best = [max(column) for column in zip(*table.rows.values(), strict=True)]

    def cells(row: list[float]) -> str:
        marks = (" class=best" if value == top > 0 else "" for value, top in zip(row, best, strict=True))
        return "".join(f"<td{mark}>{value:.3f}</td>" for mark, value in zip(marks, row, strict=True))

    head = "".join(f"<th>{name}</th>" for name in ["", *table.columns])
    body = "".join(f"<tr><th scope=row>{name}</th>{cells(row)}</tr>" for name, row in table.rows.items())
    return (
        f"<h2>{table.title}</h2><p>{escape(table.note)}</p>"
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
