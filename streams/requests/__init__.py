"""The Faust app that hosts a worker, and its agent, which answers the requests topic.

May import: state, models, streams.clock, streams.wire, streams.kafka, streams.worker.
"""
