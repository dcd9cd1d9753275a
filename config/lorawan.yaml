# Every gateway in range reports the same LoRaWAN uplink. Publish it once, as the gateway that heard it best.
#
#   firstseen run --config config/lorawan.yaml
#
# An uplink's copies must share a partition, so the Kafka key cannot be the gateway. docs/examples.md says more.

brokers: ${KAFKA_BROKERS:-localhost:9092}
redis: ${REDIS_URL:-redis://localhost:6379}

input: lorawan.gateways
output: lorawan.uplinks

# Protobuf with no Schema Registry. The path is relative to this file.
proto: lorawan.proto
message: UplinkFrame

# The radio frame holds the device's address, a frame counter and an integrity code.
key: phy_payload
keep: max:rx_info.rssi
# How long to wait for the other gateways. Every record is delayed by this much.
hold: 200ms
# A copy that misses the hold is still dropped, for this long.
window: 1m
