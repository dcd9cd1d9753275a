"""Creating a pipeline, and building its window from records that are published already."""
