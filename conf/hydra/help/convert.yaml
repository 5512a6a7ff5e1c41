defaults:
  - default
  - _self_

template: |
  python -m probing.convert task=TASK input=FILE_OR_FOLDER output=FILE.json

  Writes any file that probing.train reads as jiant's edge JSONL. The format is recognised
  from the content. force=true replaces an existing output.

  Examples
    python -m probing.convert task=dependencies input=dev.conllu output=dev.json
    python -m probing.convert task=srl input=conll-2012/train output=train.json
    python -m probing.convert input=senses.csv output=senses.json task.columns.label=sense

  Tasks: dependencies, pos, constituents, entities, srl, coref, spr, relations, morphology, custom

  Settings and their values now
  $CONFIG
