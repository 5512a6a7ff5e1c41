# One probe for each layer, trained side by side.
mode: layerwise
