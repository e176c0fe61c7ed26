"""What people use: the command line, the Python client and notebook API, settings, HTTP, metrics and the demo.

May import: state, models, streams.
"""
