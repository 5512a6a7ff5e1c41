"""Stored activations: encode each input once, and read its vectors back."""
