"""The checks that every channel must pass, for this package's tests and for packages with channels of their own.

May import: state, models, ops.demo.simulator.
"""
