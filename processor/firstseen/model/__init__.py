"""Records, claims, verdicts and counts: the data that every other package passes around."""
