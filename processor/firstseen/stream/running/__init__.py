"""Running pipelines on real servers: start-up, worker processes, their supervisor and its metrics."""
