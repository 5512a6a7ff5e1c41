defaults:
  - default
  - _self_

template: |
  python -m probing.finetune downstream=mnli|squad|dep [key=value ...]

  Fine-tunes a model, scores it, and saves a folder that transformers and model.path= load.
  A killed run resumes when you repeat its command.

  Examples
    python -m probing.finetune downstream=dep model=bert-tiny data=sample      (seconds)
    python -m probing.finetune downstream=dep freeze=8
    python -m probing.finetune downstream=mnli data.train=MNLI/train.tsv data.dev=MNLI/dev_matched.tsv
    python -m probing.finetune downstream=squad eval_only=true model.path=./my-reader
    python -m probing.finetune multirun=truncate_blocks downstream=dep         (a saved sweep)

  Settings and their values now (key.subkey=value); docs/finetuning.md explains each
  $CONFIG
