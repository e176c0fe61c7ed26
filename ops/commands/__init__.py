"""A module for each command, with `add_arguments(parser)` and `run(args)`, and the code that only commands use.

May import: state, models, streams, ops.console, ops.config, ops.monitoring, ops.web, ops.demo, ops.evaluation.
"""
