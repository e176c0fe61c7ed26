"""Kafka, Milvus and files: everything between the outside world and the engine.

A click goes through `intake`, `journal` and `worker`, in that order.

May import: state, models.
"""
