"""What a worker serves over HTTP, and the schemas that describe it.

May import: state, models, streams, ops.config, ops.monitoring.
"""
