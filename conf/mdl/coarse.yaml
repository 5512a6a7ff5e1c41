# Fewer probes, for a longer code.
preset: [0.004, 0.016, 0.0625, 0.25, 1.0]
