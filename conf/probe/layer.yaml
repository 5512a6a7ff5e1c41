# The layer that probe.layer=K names. 0 is the embedding output.
mode: layer
