"""`freshrecall serve`: a worker."""

from __future__ import annotations

import argparse
import logging
import os
import sys
import threading
from functools import partial
from typing import NoReturn

from freshrecall.ops.config.settings import Settings, add_settings_arguments, load_settings
from freshrecall.ops.console.logs import configure_logging, redact
from freshrecall.state.errors import FreshrecallError

SWITCH_SECONDS = 0.0003  # a request waits this long for the GIL, while another thread is running Python


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--change-settings",
        action="store_true",
        help="if the model settings differ from the deployment's, change them on all workers",
    )
    add_settings_arguments(parser)


def run(args: argparse.Namespace) -> NoReturn:
    settings = load_settings(args)
    address = settings.http.address()
    configure_logging(settings.log, settings.secrets())
    _serve(settings, address, args.change_settings)


def _serve(settings: Settings, address: tuple[str, int], change_settings: bool) -> NoReturn:
    import asyncio

    from freshrecall.ops.commands.transfer import snapshot
    from freshrecall.ops.monitoring.live_recall import import_river
    from freshrecall.ops.web.routes import install_routes
    from freshrecall.streams.requests.app import host
    from freshrecall.streams.worker.selector import FairSelector
    from freshrecall.streams.worker.worker import Worker

    sys.setswitchinterval(SWITCH_SECONDS)
    download = partial(snapshot, token=settings.http.token)
    worker = Worker(settings, download, change_settings=change_settings, preload=import_river)

    def on_death(death: threading.ExceptHookArgs) -> None:
        """Our threads must not die unnoticed. Faust has a class of its own for those that it starts again."""
        threading.__excepthook__(death)
        if type(death.thread) is threading.Thread:
            worker.fail(FreshrecallError(f"The thread `{death.thread.name}` failed: {death.exc_value!r}"))

    threading.excepthook = on_death
    status = 1
    try:
        hosting = host(worker, address, lambda app: install_routes(app, worker, settings))
        asyncio.SelectorEventLoop(FairSelector()).run_until_complete(hosting)
        status = 0
    except (FreshrecallError, OSError) as error:
        print(f"freshrecall: {redact(str(error), settings.secrets())}", file=sys.stderr, flush=True)
    except Exception:
        logging.getLogger(__name__).exception("the worker failed")
    # The state is saved by now. A normal exit would wait for Kafka clients whose broker is away, or for a compile.
    os._exit(status)
