"""librdkafka's in-memory broker, which speaks Kafka's protocol on loopback.

Private: this calls the C interface that is linked into confluent-kafka. Its public `test.mock.num.brokers` starts such
a broker too, but cannot set a topic's partitions, nor stop it holding a new consumer group for 3 seconds.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from confluent_kafka import cimpl

_PRODUCER = 0


def _call(name: str, result: Any, *arguments: Any) -> Any:
    function = ctypes.CDLL(cimpl.__file__)[f"rd_kafka_{name}"]
    function.restype = result
    return function(*arguments)


@contextmanager
def embedded_broker(topics: Mapping[str, int]) -> Iterator[str]:
    """Takes each topic's number of partitions, and gives the address."""
    error = ctypes.create_string_buffer(256), c_size_t(256)
    config = c_void_p(_call("conf_new", c_void_p))
    _call("conf_set", c_int, config, b"log_level", b"0", *error)
    owner = c_void_p(_call("new", c_void_p, _PRODUCER, config, *error))
    cluster = c_void_p(_call("mock_cluster_new", c_void_p, owner, 1) if owner else None)
    if not cluster:
        raise OSError(f"cannot start the embedded broker on 127.0.0.1 {error[0].value.decode()}")
    try:
        _call("mock_group_initial_rebalance_delay_ms", None, cluster, 0)
        for topic, partitions in topics.items():
            _call("mock_topic_create", c_int, cluster, topic.encode(), partitions, 1)
        yield _call("mock_cluster_bootstraps", c_char_p, cluster).decode()
    finally:
        _call("mock_cluster_destroy", None, cluster)
        _call("destroy", None, owner)
