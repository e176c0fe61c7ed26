"""The recall models and the deterministic engine that runs them. No network, no clock.

May import: state.
"""
