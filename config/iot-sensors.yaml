# Sensors send a reading twice, upload old ones again, and mostly report that nothing has changed.
#
#   firstseen run --config config/iot-sensors.yaml
#
# Producers should use the device's id as the Kafka key. docs/examples.md explains the choices.

brokers: ${KAFKA_BROKERS:-localhost:9092}
redis: ${REDIS_URL:-redis://localhost:6379}

# Fields that each gateway adds for itself. They are published, but never compared.
ignore: [gateway, rssi]

pipelines:
  # Stage 1: each reading once, however it was delivered.
  - input: sensors.raw
    output: sensors.readings
    key: [device_id, measured_at]
    # Longer than a device can be offline and still upload readings that had already arrived.
    window: 7d

  # Stage 2: only the readings that say something new.
  - input: sensors.readings
    output: sensors.changes
    mode: changes
    key: device_id
    # The device's own clock, so that an uploaded backlog keeps its heartbeats.
    time: measured_at
    compare: [temperature, door]
    # A number this close to the last kept one is unchanged. Slow drift still comes out, once it adds up to more.
    tolerance: temperature=0.5
    # The heartbeat: an unchanged reading is kept once this long has passed.
    window: 15m
