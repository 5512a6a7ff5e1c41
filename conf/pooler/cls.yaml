# The model's leading special token, for a whole text.
_target_: probing.probes.pooling.ClsPooler
