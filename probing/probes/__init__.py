"""Layer views, span pooling, heads, and their training.

Shapes: B sentences, L layers, T pieces, W words, N targets, D width, K labels, P probes;
S distinct spans, with M member pieces in all.
"""
