# A producer that timed out, or was restarted, sends an event again. Publish each event once.
#
#   firstseen run --config config/producer-retries.yaml
#
# docs/examples.md explains the choices.

brokers: ${KAFKA_BROKERS:-localhost:9092}
redis: ${REDIS_URL:-redis://localhost:6379}

input: orders.raw
output: orders

# An id that the producer gives an event once, before its first attempt to send it.
key: event_id

# Longer than the producer can go on retrying, restarts included.
window: 1h

# Fields that differ between true copies. Any other difference is a conflict.
ignore: [sent_at, attempt]

# A known id with other content is a producer's bug or a poor key. Keep such records for a person to look at.
conflicts: orders.conflicts

# A record that `orders` would refuse goes here, instead of stopping the pipeline.
dead_letters: orders.dead-letters
