"""Whether a model uses what it holds: erasure, steering and neurons."""
