# The word-piece embedding alone: no position, no context.
mode: lexical
