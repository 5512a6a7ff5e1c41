"""The dry run: what a run would read, and what it would cost."""
