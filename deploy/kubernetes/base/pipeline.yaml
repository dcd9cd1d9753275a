# Passwords belong in the Secret `firstseen`, whose FIRSTSEEN_* variables add to this file. See docs/servers.md.
name: orders
brokers: kafka:9092
redis: ${REDIS_URL}
input: orders.raw
output: orders
key: event_id
window: 1h
workers: 1  # each needs up to one core, and its share of the pod's memory
