# Offline if there are no credentials.
name: wandb
project: probing
entity: null
