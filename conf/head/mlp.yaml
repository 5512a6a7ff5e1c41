# Linear, tanh, LayerNorm, dropout, linear.
_target_: probing.probes.heads.MLPHead
hidden: 256
dropout: 0.3
