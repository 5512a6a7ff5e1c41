# The last layer.
mode: top
