# The mean of the tokens of a span.
_target_: probing.probes.pooling.MeanPooler
