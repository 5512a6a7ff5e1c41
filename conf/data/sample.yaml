# Generated sentences, for trying things out.
source: sample
