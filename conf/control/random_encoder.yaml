# The same architecture with freshly drawn, frozen weights.
name: random_encoder
seed: 0
keep_embeddings: false  # true keeps the trained word-piece embeddings
