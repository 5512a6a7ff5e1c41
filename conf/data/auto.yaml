# The open corpus; the generated sample if it is absent and the network is unreachable.
source: auto
