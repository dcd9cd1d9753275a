# Give every topic of an event bus a twin without duplicates: events.billing becomes events.billing.clean.
#
#   firstseen run --config config/event-bus.yaml
#
# docs/examples.md explains the choices.

brokers: ${KAFKA_BROKERS:-localhost:9092}
redis: ${REDIS_URL:-redis://localhost:6379}

name: event-bus

# Must match a topic's whole name. New topics are picked up. The pipeline's own topics never match.
input_regex: 'events\..+'
output: '{topic}.clean'

# The key is a CloudEvent's source and id, from its body or its ce_ headers. Keys count per topic.
preset: cloudevents
window: 6h

# Without this, one record that its twin would refuse holds its whole topic.
dead_letters: events.dead-letters
