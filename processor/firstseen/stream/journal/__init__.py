"""What a pipeline keeps in Kafka: the journal, the marks and the epochs."""
