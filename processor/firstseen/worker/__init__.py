"""One worker: its loop, transactions and restores. It imports no client library, so a simulation can run it."""
