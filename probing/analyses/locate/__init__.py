"""Which blocks carry what fine-tuning changed."""
