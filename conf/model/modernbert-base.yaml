path: answerdotai/ModernBERT-base
