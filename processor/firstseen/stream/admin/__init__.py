"""The work behind each operator command. Nothing here prints."""
