"""How a deployment is doing: status, metrics, live recall and lag.

May import: state, models, streams, ops.console, ops.config.
"""
