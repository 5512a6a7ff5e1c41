# A learned softmax over the pieces of a span.
_target_: probing.probes.pooling.AttentionPooler
