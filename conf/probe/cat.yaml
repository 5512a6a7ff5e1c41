# The last layer beside the lexical embedding.
mode: cat
