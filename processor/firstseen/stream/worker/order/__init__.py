"""The order in which a worker judges the records of different partitions.

Kafka delivers a backlog one partition at a time. That is fine for mode `first`, where any copy will do. Mode `changes`
and --sliding compare a record with the one before it, so they need the order in which the records were sent.

That order is the order of *stream time*: a record's stream time is the latest Kafka timestamp in its partition up to
and including it. It never goes back, so it agrees with the order of the offsets.
"""
