-- Redis refuses this, like any script without flags, when it is full or read-only.
return {}
