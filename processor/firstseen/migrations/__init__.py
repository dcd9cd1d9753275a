"""Reading what earlier releases stored. Nothing else in the package needs to know of an old format."""
