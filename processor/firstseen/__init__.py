"""Deduplicate Kafka topics through Redis: nothing lost, nothing repeated inside the window."""
