"""The `freshrecall` command. Only the chosen command's module is imported, so `--help` is instant."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from freshrecall.state.errors import FreshrecallError

INTERRUPTED = 130  # the exit status that shells give for Ctrl-C
COMMANDS = {
    "demo": "run the whole system on a throwaway embedded broker",
    "serve": "run a worker",
    "send": "send a file of events or catalogue rows to Kafka",
    "replay": "run the engine over a file, with no broker",
    "evaluate": "measure candidate quality on a log, testing on each visit before learning it",
    "export": "write lists or vectors for all users or items to a file",
    "simulate": "send simulated shop traffic to Kafka",
    "lag": "show how far the workers are behind",
    "dead-letters": "list refused records, or send them again",
    "snapshot": "save a worker's state to a file",
    "restore": "fill a data folder from a snapshot",
    "rewind": "rebuild the model without given users, items or a stretch of time",
    "skip": "show a journal entry that stops the workers, or have them pass over it",
    "schema": "print the JSON Schemas or the OpenAPI document",
    "compile": "compile every kernel into the install, as for an image, so that no start has to",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="freshrecall", description="Streaming candidate generation.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
        if name in argv[:1]:
            module = import_module(f"freshrecall.ops.commands.{name.replace('-', '_')}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(argv or ["--help"])
    try:
        return int(args.run(args) or 0)
    except (FreshrecallError, OSError) as error:
        print(f"freshrecall: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED


if __name__ == "__main__":
    sys.exit(main())
