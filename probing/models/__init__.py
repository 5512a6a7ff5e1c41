"""From words to vectors: finding a model, aligning pieces, encoding, and storing the result."""
