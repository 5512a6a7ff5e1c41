"""What a model does with its own head: its outputs, and how an edit changes them."""
