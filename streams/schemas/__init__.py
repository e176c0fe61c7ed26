"""Turns Avro, Protobuf and JSON Schema records into JSON, by their schemas in a Schema Registry.

All but `settings` need the `registry` extra.

May import: state, streams.clock, streams.wire.
"""
