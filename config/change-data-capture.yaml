# After a crash, Debezium sends again the changes since its last saved position. Publish each change once.
#
#   firstseen run --config config/change-data-capture.yaml
#
# docs/examples.md explains the choices.

brokers: ${KAFKA_BROKERS:-localhost:9092}
redis: ${REDIS_URL:-redis://localhost:6379}

name: shop-cdc

# Every table of the connector with topic.prefix=shop. A table that is added later is picked up.
input_regex: 'shop\.public\.\w+'
output: '{topic}.clean'

# A change is known by its table, its log position and its row.
preset: debezium

# Longer than the connector can be down, since a replay comes when it restarts.
window: 24h
