"""Open-loop clients. Each runs in a process of its own, and times from when a thing was due to be sent."""

import json
import select
import socket
import time
from collections import deque
from urllib.parse import urlsplit

from confluent_kafka import Consumer, Producer, TopicPartition

RETRY_SECONDS = 1  # as a 429 asks


def clicks(brokers, topic, messages, rate, began):
    producer = Producer({"bootstrap.servers": brokers, "partitioner": "murmur2_random"})
    producer.list_topics(topic, 10)
    for number, (key, value) in enumerate(messages):
        if (early := began + number / rate - time.time()) > 0:
            time.sleep(max(early, 0.001))
        producer.produce(topic, value, key)
        producer.poll(0)  # acknowledged messages fill the queue until they are polled
    assert producer.flush(60) == 0


def first_lists(brokers, topic, users, deadline):
    """When each user's first new list arrived at a consumer."""
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": "bench", "enable.auto.commit": False})
    partitions = [TopicPartition(topic, number) for number in consumer.list_topics(topic, 10).topics[topic].partitions]
    for partition in partitions:
        partition.offset = consumer.get_watermark_offsets(partition, 10)[1]
    consumer.assign(partitions)
    arrived = {}
    while len(arrived) < users and time.time() < deadline:
        if (message := consumer.poll(0.1)) is not None:
            batch, now = [message, *consumer.consume(10_000, 0)], time.time()
            for message in batch:
                arrived.setdefault(message.key().decode(), now)
    consumer.close()
    return arrived


def requests(url, paths, rate, began, connections=32):
    """Each GET's latency in seconds, and how many were refused. A refusal counts with the wait for its retry.

    A bare socket, because an HTTP library would cost as much as the server.
    """
    address = urlsplit(url)
    idle = deque(socket.create_connection((address.hostname, address.port)) for _ in range(connections))
    waiting, latencies, sent, refusals = {}, [], 0, 0
    while len(latencies) < len(paths):
        due = began + sent / rate
        can_send = idle and sent < len(paths)
        if can_send and due <= time.time():
            connection = idle.pop()
            connection.sendall(f"GET {paths[sent]} HTTP/1.1\r\nHost: {address.netloc}\r\n\r\n".encode())
            waiting[connection], sent = (due, bytearray()), sent + 1
            continue
        for connection in select.select(list(waiting), [], [], max(0, due - time.time()) if can_send else 60)[0]:
            since, response = waiting[connection]
            response += connection.recv(1 << 16)
            head, _, body = response.partition(b"\r\n\r\n")
            refused = head.startswith(b"HTTP/1.1 429")
            assert refused or head.startswith(b"HTTP/1.1 200"), response
            if body and len(body) == int(head.lower().partition(b"content-length: ")[2].partition(b"\r")[0]):
                latencies.append(time.time() - since + refused * RETRY_SECONDS)
                refusals += refused
                idle.append(connection)
                del waiting[connection]
    return latencies, refusals


def vectors(brokers, topic, uri, collection, began, seconds, period=0.2):
    """Adds an item every `period`, and gives the seconds until each one's vector is visible in Milvus."""
    from pymilvus import MilvusClient

    client, producer = MilvusClient(uri), Producer({"bootstrap.servers": brokers, "linger.ms": 0})
    waiting, delays, sent = {}, [], 0
    time.sleep(max(0, began - time.time()))
    while (waiting or sent < seconds / period) and time.time() < began + seconds + 60:
        while sent < seconds / period and began + sent * period <= time.time():
            item, sent = f"probe {began} {sent}", sent + 1
            record = {"type": "item", "item": item, "features": {"category": "shoes", "price": sent}}
            producer.produce(topic, json.dumps(record), item)
            waiting[item] = time.time()
        time.sleep(period)
        if waiting:
            found = client.query(collection, f"item in {json.dumps(list(waiting))}", output_fields=["item"])
            delays += [time.time() - waiting.pop(row["item"]) for row in found]
    producer.flush(10)
    return delays + [time.time() - since for since in waiting.values()]
