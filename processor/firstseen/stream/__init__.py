"""The stream processor: `firstseen run`, and the commands that look after its pipelines."""
