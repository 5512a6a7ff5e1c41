# Each coordinate's maximum over the pieces of a span or text.
_target_: probing.probes.pooling.MaxPooler
