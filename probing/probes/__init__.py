"""The probes, and the functions that evaluate them.

`protocol` has the interface. The estimators are in `convex.probe`, `edge_probe` and
`structural_probe`; the last two train torch networks through Lightning. `cross_validation`,
`online_code`, `conditional` and `transfer` are functions that take a probe.

Shapes: B sentences, L layers, T tokens, W words, N targets, D hidden size, K labels, P probes;
S distinct spans, with M member tokens in all.
"""
