"""The adapter between the protocol and confluent-kafka."""
