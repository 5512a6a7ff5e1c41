# The eleven cuts of Voita and Titov (2020), as shares of the training sentences.
preset: [0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.0625, 0.125, 0.25, 0.5, 1.0]
