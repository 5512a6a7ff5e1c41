"""What the commands share. Hydra is known here and nowhere below."""
