# A learned softmax over the tokens of a span.
_target_: probing.probes.pooling.AttentionPooler
