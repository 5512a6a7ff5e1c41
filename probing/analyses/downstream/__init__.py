"""MNLI, SQuAD and parsing: their data, heads and scores."""
