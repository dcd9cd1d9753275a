local epoch_key = KEYS[1]
return {redis.call('TIME'), redis.call('PEXPIRETIME', epoch_key), redis.call('HGETALL', epoch_key)}
