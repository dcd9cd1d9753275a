"""The ways in which claims are laid out in Redis. Each works through the session of `firstseen.stream.redis`."""
