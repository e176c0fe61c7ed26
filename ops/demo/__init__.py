"""The simulated shop, and the demo: an embedded broker, a real worker, traffic, and a screen that shows them.

May import: state, models, streams, ops.console.
"""
