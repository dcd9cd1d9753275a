"""Talking to Redis: finding its primaries, sending scripts, and knowing whether what it holds can be trusted.

A Redis key is `NAME:ID:`, in a Cluster a hash tag, a letter for its kind, and the logical key. `ID` comes from the id
of the epochs topic, so two Kafka clusters can share a Redis. Each hash tag is one shard, with an epoch key of its own.
Start at `session.py`. The stores that use it are in `firstseen.stream.stores`, and their scripts are in `lua/`.
"""
