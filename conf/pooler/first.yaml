# The first piece of a span or text.
_target_: probing.probes.pooling.FirstPooler
