"""`freshrecall compile`: compiles every kernel into the install, so that no start has to."""

from __future__ import annotations

import argparse
import os
import pickle
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from freshrecall.state.errors import FreshrecallError
from freshrecall.state.jit.precompiled import LEVELS, PRECOMPILED, runnable_levels


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cpu", action="append", choices=LEVELS, help="a level of CPU to compile for; may be repeated (default: all)"
    )


def run(args: argparse.Namespace) -> None:
    """A kernel's argument types are known only once it has run, and this CPU may not run every level.

    So the kernels are run at one level, and the types that they were called with serve for the others.
    """
    runnable = runnable_levels()
    levels = sorted(args.cpu or LEVELS, key=lambda level: level not in runnable)
    PRECOMPILED.mkdir(parents=True, exist_ok=True)
    if not os.access(PRECOMPILED, os.W_OK):
        raise FreshrecallError(f"{PRECOMPILED} cannot be written; run this as the user who installed freshrecall")
    signatures = None if levels[0] in runnable else _in_new_process({}, None)
    for level in levels:
        started, folder = time.monotonic(), PRECOMPILED / level
        target = {"NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(folder)}
        signatures = _in_new_process(target, signatures)
        print(f"Compiled for {level} in {time.monotonic() - started:.0f} s, into {folder}", flush=True)


def _in_new_process(variables: dict[str, str], signatures: bytes | None) -> bytes:
    """numba fixes its target once in a process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_compile, variables, signatures).result()


def _compile(variables: dict[str, str], signatures: bytes | None) -> bytes:
    """Signatures travel pickled, since reading them imports numba, which must see the variables first."""
    os.environ.update(variables)
    from freshrecall.state.jit.kernel import compile_signatures, signatures_in_use

    if signatures is None:
        run_every_kernel()
    else:
        compile_signatures(pickle.loads(signatures))
    return signatures or pickle.dumps(signatures_in_use())


def run_every_kernel() -> None:
    """Of every installed channel. A kernel's argument types do not depend on which channels are on."""
    from freshrecall.models.channel_names import CHANNEL_NAMES
    from freshrecall.models.engine import Engine
    from freshrecall.models.settings import ModelSettings
    from freshrecall.state.storage.lines import line_sums
    from freshrecall.state.storage.saved import LINE_BYTES

    Engine(ModelSettings(channels=CHANNEL_NAMES)).warm_up()
    line_sums(bytes(LINE_BYTES))
