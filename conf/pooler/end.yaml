# The last token of the whole input, such as that of a template, for a whole text.
_target_: probing.probes.pooling.EndPooler
