"""Models: finding and loading a checkpoint, tokenising, running it, and its task heads."""
