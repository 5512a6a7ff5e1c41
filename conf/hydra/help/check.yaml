defaults:
  - default
  - _self_

template: |
  Examples
    probing check task=custom data.train=reviews.csv model=bert-tiny
    probing check task=srl probe=top

  Usage
    probing check [key=value ...]

  Takes the same keys as probing train, and trains nothing. It shows how your data were read and
  split, their labels, the tokens that the probe would see, and the time and disk that the run
  would take. Use it before a long run, and whenever you bring a new file.

  Options (group=option); downstream is for probing.finetune, and size for probing.study
  ${probing_options:}
  Settings and their values now (key.subkey=value); docs/configuration.md explains each
  $CONFIG
