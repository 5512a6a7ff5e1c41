# A learned weighted sum of all layers.
mode: mix
