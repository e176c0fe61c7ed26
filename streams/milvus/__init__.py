"""Publishes the engine's item vectors to Milvus, through a child process.

May import: state, models, streams.children, streams.clock, streams.milvus_collection.
"""
