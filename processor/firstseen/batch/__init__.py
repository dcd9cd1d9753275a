"""The jobs that need no Kafka: `pipe`, `table`, `normalize` and `archive`."""
