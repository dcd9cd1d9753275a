"""The exactly-once protocol. It imports no client library, so a simulation can run it."""
