# @package _global_
# For probing.similarity: RSA out of domain, and on each fine-tuning task's text.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      text: wikipedia,ewt,mnli,squad
