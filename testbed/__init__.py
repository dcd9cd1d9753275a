"""Real Kafka and Redis servers for the demo, the tests, the chaos run and the benchmarks."""
