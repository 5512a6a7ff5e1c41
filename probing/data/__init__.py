"""From corpus files to examples, splits and batches."""
