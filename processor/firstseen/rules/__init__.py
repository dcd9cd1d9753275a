"""The rules that decide whether a record is a duplicate. They are pure functions, which know nothing of any server."""
