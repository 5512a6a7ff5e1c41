"""Runs that fine-tune a model, or score a fine-tuned one."""
