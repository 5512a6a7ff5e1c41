"""The open corpora: where they are, how they are fetched, and how they become examples."""
