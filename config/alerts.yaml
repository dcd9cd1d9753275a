# A monitor repeats an alert for as long as the fault lasts. Publish it once, and again only after it has been quiet.
#
#   firstseen run --config config/alerts.yaml

brokers: ${KAFKA_BROKERS:-localhost:9092}
redis: ${REDIS_URL:-redis://localhost:6379}

input: alerts.raw
output: alerts.new

# With the severity in the key, a warning that turns critical comes out at once.
key: [alert, host, severity]
sliding: true
# Longer than the gap between two repeats.
window: 10m
