"""How the demo looks: a live panel on a terminal, and plain lines anywhere else."""

from __future__ import annotations

from itertools import zip_longest

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from freshrecall.ops.console.logs import printable
from freshrecall.ops.demo.driver import ROWS, Driver

RATES_IN_MEAN, RATES_IN_SPARKLINE = 4, 16
ITEMS_IN_LINE = 3
BARS = "▁▂▃▄▅▆▇█"


def figures(driver: Driver) -> str:
    status, recent = driver.status, list(driver.rates)[-RATES_IN_MEAN:]
    rate = sum(recent) / max(len(recent), 1)
    return (
        f"{rate:,.0f} events/s   lag {status.get('lag', 0):,}   "
        f"learned {status.get('events', 0):,}   lists {driver.lists:,}"
    )


def line(driver: Driver, elapsed: float) -> str:
    text = f"{elapsed:3.0f} s  {figures(driver)}"
    if driver.answered and driver.candidates:
        offered = ", ".join(driver.candidates.items[:ITEMS_IN_LINE])
        text += "\n       " + printable(f"{driver.user} clicked {driver.answered} -> {offered}")
    return text


def panel(driver: Driver, elapsed: float, seconds: float) -> RenderableType:
    rates = list(driver.rates)[-RATES_IN_SPARKLINE:]
    spark = "".join(BARS[int(rate / max(*rates, 1) * (len(BARS) - 1))] for rate in rates)
    head = Text.assemble((f"{elapsed:2.0f}/{seconds:.0f} s  ", "dim"), (figures(driver), "bold"), f"  {spark}")
    head.no_wrap, head.overflow = True, "crop"
    table = Table(box=box.SIMPLE_HEAD, expand=True, pad_edge=False, show_edge=False)
    who = printable(driver.user or "a user")
    for title, share in ((f"{who} clicked", 5), ("Candidates, from Kafka", 6), ("Because of", 5)):
        table.add_column(Text(title), ratio=share, no_wrap=True)
    items, reasons = [], []
    if found := driver.candidates:
        items = found.items[:ROWS]
        reasons = [seed or ", ".join(names) for seed, names in zip(found.because, found.sources, strict=True)][:ROWS]
    for row, click, item, reason in zip_longest(range(ROWS), driver.clicks, items, reasons):
        table.add_row(
            Text(printable(click or ""), "bold cyan" if row == 0 else "dim"),
            Text(printable(item or ""), "green" if item in driver.fresh else ""),
            Text(printable(reason or ""), "dim"),
        )
    return Group(head, Text(), table, Text("\nThe newest click is first. Green is new since the last list.", "dim"))


def summary(driver: Driver, elapsed: float) -> str:
    status = driver.status
    lines = [
        f"In {elapsed:.0f} s the worker learned {status['events']:,} of the {driver.events:,} events sent from "
        f"{printable(driver.traffic.title)}, with {status['users']:,} users and {status['items']:,} items.",
        f"It delivered {status['lists']:,} lists to Kafka, and the lag is {status['lag']:,}.",
    ]
    milvus = status.get("milvus") or {}
    if milvus.get("error"):
        lines.append(f"Milvus Lite failed: {printable(milvus['error'])}.")
    elif milvus.get("upserted"):
        lines.append(f"Milvus Lite took {milvus['upserted']:,} changed item vectors.")
    elif milvus.get("collections"):
        lines.append("Milvus Lite was still starting.")
    return "\n".join(lines)
