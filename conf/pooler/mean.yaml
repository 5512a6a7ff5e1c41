# The mean of the pieces of a span.
_target_: probing.probes.pooling.MeanPooler
