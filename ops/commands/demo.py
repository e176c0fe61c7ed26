"""`freshrecall demo`: the whole system on a throwaway broker, fed by a simulated shop or a log."""

from __future__ import annotations

import argparse
import signal
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from freshrecall.ops.commands.file_arguments import add_file_arguments, read_log
from freshrecall.ops.commands.simulate import positive
from freshrecall.ops.config.settings import FLAGS, load_settings
from freshrecall.ops.console.logs import printable

if TYPE_CHECKING:
    from rich.console import Console

    from freshrecall.ops.demo.driver import Driver

SHOP_RATE = 1000  # events a second
PLAIN_SECONDS = 3  # between lines, when the output is no terminal
PANEL_SECONDS = 0.2  # between redraws on a terminal
DRAIN_SECONDS = 30
MIN_LOG_RATE = 20.0  # events a second
LOG_RATE_MARGIN = 1.05  # so that a log ends a little before the time does


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=positive, default=30.0, metavar="N", help="how long to send (default: 30)")
    parser.add_argument("--file", type=Path, metavar="LOG", help="send this log, in place of the simulated shop")
    parser.add_argument(
        "--rate", type=positive, metavar="N", help=f"events a second (default: {SHOP_RATE}, or the log within the time)"
    )
    parser.add_argument("--port", type=int, default=0, help="the live page's port on loopback (default: a free one)")
    parser.add_argument("--channels", metavar=FLAGS["channels"][1], help=FLAGS["channels"][2])
    add_file_arguments(parser)


def run(args: argparse.Namespace) -> None:
    started, settings = time.monotonic(), load_settings(args, environ={})
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))  # so that it cleans up
    with ExitStack() as stack:
        from freshrecall.ops.demo.deployment import throwaway_deployment

        # The worker starts first, and loads while this process imports and reads.
        deployment = stack.enter_context(
            throwaway_deployment(["--channels", ",".join(settings.model.channels)], args.port)
        )

        from rich.console import Console

        from freshrecall.ops.demo import screen
        from freshrecall.ops.demo.driver import Driver
        from freshrecall.ops.demo.traffic import LogTraffic, ShopTraffic, Traffic

        traffic: Traffic
        if args.file:
            log = stack.enter_context(read_log([args.file], args, settings))
            traffic = LogTraffic(args.file.name, log.batches())
            rate = args.rate or max(MIN_LOG_RATE, LOG_RATE_MARGIN * log.counts.total() / args.seconds)
        else:
            traffic, rate = ShopTraffic(), args.rate or SHOP_RATE
        console = Console(markup=False, highlight=False, emoji=False, soft_wrap=not sys.stdout.isatty())
        console.print(f"freshrecall on {printable(traffic.title)}", style="bold")
        console.print("Clicks go through an embedded Kafka broker to a real worker and Milvus Lite.")
        console.print(f"Live page: {deployment.url}/\n")

        def first_list() -> None:
            console.print(f"The first list came {time.monotonic() - started:.1f} s after the start.")

        driver = stack.enter_context(closing(Driver(deployment, traffic, first_list)))
        _await_worker(driver, console)
        elapsed = _play(driver, console, rate, args.seconds)
        console.print("\n" + screen.summary(driver, elapsed))
    console.print("The broker, the worker and their files are gone. To keep a worker running: freshrecall serve --help")


def _await_worker(driver: Driver, console: Console) -> None:
    waiting = "Starting the worker. The first run compiles its kernels, which takes under a minute."
    if not console.is_terminal:
        console.print(waiting)
    with console.status(waiting):
        while not driver.status.get("ready"):
            driver.listen()


def _play(driver: Driver, console: Console, rate: float, seconds: float) -> float:
    """Sends until the time or the log ends, then lets the worker finish. Gives the seconds taken."""
    from rich.live import Live

    from freshrecall.ops.demo import screen

    began, drawn = time.monotonic(), 0.0
    with Live(console=console, auto_refresh=False) as live:

        def draw(elapsed: float) -> None:
            if console.is_terminal:
                live.update(screen.panel(driver, min(elapsed, seconds), seconds), refresh=True)
            else:
                console.print(screen.line(driver, elapsed))

        while (elapsed := time.monotonic() - began) < seconds and not driver.traffic.finished:
            driver.send(int(elapsed * rate))
            driver.listen()
            if elapsed - drawn > (PANEL_SECONDS if console.is_terminal else PLAIN_SECONDS):
                draw(drawn := elapsed)
        driver.send(int(min(elapsed, seconds) * rate))  # what fell due during the last wait
        driver.poll()
        while driver.status.get("lag") != 0 and time.monotonic() - began < elapsed + DRAIN_SECONDS:
            driver.listen()
        driver.listen()
        draw(elapsed)
    return time.monotonic() - began
