# Set the coordinates that tell the labels apart best to their means.
name: neurons
draws: 8
neurons: [4, 16]
