# One linear layer on the pooled spans.
_target_: probing.probes.heads.LinearHead
