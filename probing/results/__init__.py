"""A run's name, its record on disk, and the views of that record."""
