# A mix over layers 0..k for each k, trained side by side.
mode: cumulative
