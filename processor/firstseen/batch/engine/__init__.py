"""Judging with no Kafka transaction, for `pipe`, `Deduplicator` and Faust.

Each takes the same steps: look a batch up in a `State`, judge it, deal with the records, and only then save their
claims. A crash between the last two can repeat a record, and cannot lose one.
"""
