"""Task heads: what a model is trained and scored with, one class for each kind of output."""
