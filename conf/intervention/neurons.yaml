# Set the coordinates that tell the labels apart best to their means.
name: neurons
draws: 3
neurons: [4, 16]
