defaults:
  - default
  - _self_

template: |
  Examples
    probing train task=srl probe=top
    probing train task=pos model=bert-tiny data=sample            (seconds)
    probing train task=pos model.path=./my-model data.train=my.conllu
    probing train task=dependencies probe=layer probe.layer=7
    probing train -m task=pos,srl probe=top,mix                   (a sweep)
    probing train multirun=layer_modes                            (a saved sweep)

  Usage
    probing train [key=value ...]   trains a probe on a frozen model, and scores it
    probing check [key=value ...]   shows what that run would read and cost; trains nothing

  Put a value with a comma, an equals sign or an accent in quotes: "data.train='données.csv'"

  Options (group=option); downstream is for probing.finetune, and size for probing.study
  ${probing_options:}
  Settings and their values now (key.subkey=value); docs/configuration.md explains each
  $CONFIG
  --cfg job prints the settings without running; --hydra-help lists the other flags.
