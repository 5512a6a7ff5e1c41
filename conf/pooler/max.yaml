# Each coordinate's maximum over the tokens of a span or text.
_target_: probing.probes.pooling.MaxPooler
