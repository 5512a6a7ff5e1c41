# The first token of a span or text.
_target_: probing.probes.pooling.FirstPooler
