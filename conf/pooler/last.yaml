# The last piece of a span or text.
_target_: probing.probes.pooling.LastPooler
