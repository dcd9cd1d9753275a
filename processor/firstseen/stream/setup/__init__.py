"""Creating a pipeline or putting other settings in force, and building a window from records that were published."""
