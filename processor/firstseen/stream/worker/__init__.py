"""One worker: its loop, transactions and restores. It imports no client library, so a simulation can run it.

Read `transaction` first, then `loop`, `resume` and `restore`. They use four words of their own:

- A claim, in Redis, names the record that is kept for a key, by its topic, partition and offset.
- The journal, in Kafka, is the changelog of the claims.
- A mark, in Kafka, is a committed offset of one input partition (a source). Records below it are decided.
- An epoch is one filling of Redis from the journal. Kafka numbers them, and only the newest counts.
"""
