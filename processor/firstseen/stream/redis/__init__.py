"""Where claims are held and judged: in Redis, or in memory.

A Redis key is `NAME:ID:`, in a Cluster one of 48 hash tags, a letter for its kind, and the logical key. `ID` comes
from the id of the epochs topic, so two Kafka clusters can share a Redis. Each hash tag has its own epoch key.

Under `exact`, a key's first claim is its head, made with `SET key claim NX GET PXAT …`. For a new key, that is the
only command. One Lua call makes the claims of a batch.

A live claim is never replaced by another record's. A later keeper of the key goes to a bucket, named by `time //
window`, which counts only under the head it was made under. Writing or renewing a bucket renews the head
(*head-outlives*), so no head means no claims. Records that a head does not settle go to a second call, which declares
their buckets. While three records in ten need it, it is the only call. A head with buckets carries a copy of its
key's latest claim (*latest*), so records that come in order read no bucket. Such a head and that bucket get a
sixteenth more TTL, which spares a busy key most renewals.

Under `compact`, a claim is a 128-bit digest of the key, the time it was last met, and all that `exact` knows about
the kept record. Claims lie in small pages, which are the fields of Redis hashes. Pages are split and merged one at a
time, so there is no capacity to set and no pause to grow. A page drops its expired claims whenever it is read, and a
sweep reads the pages that no record leads to.
"""
