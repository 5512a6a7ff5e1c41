"""The generated sample: sentences from a small seeded grammar, with every task's labels."""
