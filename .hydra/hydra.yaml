hydra:
  run:
    dir: .
  sweep:
    dir: ${output_dir}/sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
    subdir: .
  output_subdir: .hydra
  launcher:
    _target_: hydra._internal.core_plugins.basic_launcher.BasicLauncher
  sweeper:
    _target_: hydra._internal.core_plugins.basic_sweeper.BasicSweeper
    max_batch_size: null
    params: null
  help:
    app_name: ${hydra.job.name}
    header: '${hydra.help.app_name} is powered by Hydra.

      '
    footer: 'Powered by Hydra (https://hydra.cc)

      Use --hydra-help to view Hydra specific help

      '
    template: "python -m probing.train [key=value ...]   trains a probe on a frozen\
      \ encoder, and scores it\npython -m probing.check [key=value ...]   shows what\
      \ that run would read and cost; trains nothing\n\nExamples\n  python -m probing.train\
      \ task=srl probe=top\n  python -m probing.train task=pos model=bert-tiny data=sample\
      \            (seconds)\n  python -m probing.train task=pos model.path=./my-model\
      \ data.train=my.conllu\n  python -m probing.train task=dependencies probe=layer\
      \ probe.layer=7\n  python -m probing.train -m task=pos,srl probe=top,mix   \
      \                (a sweep)\n  python -m probing.train multirun=layer_modes \
      \                           (a saved sweep)\n\nPut a value with a comma, an\
      \ equals sign or an accent in quotes: \"data.train='données.csv'\"\n\nOptions\
      \ (group=option); downstream is for probing.finetune\n$APP_CONFIG_GROUPS\nSettings\
      \ and their values now (key.subkey=value); docs/configuration.md explains each\n\
      $CONFIG\n--cfg job prints the settings without running; --hydra-help lists the\
      \ other flags.\n"
  hydra_help:
    template: 'Hydra (${hydra.runtime.version})

      See https://hydra.cc for more info.


      == Flags ==

      $FLAGS_HELP


      == Configuration groups ==

      Compose your configuration from those groups (For example, append hydra/job_logging=disabled
      to command line)


      $HYDRA_CONFIG_GROUPS


      Use ''--cfg hydra'' to Show the Hydra config.

      '
    hydra_help: ???
  hydra_logging:
    version: 1
    root: null
    disable_existing_loggers: false
  job_logging:
    version: 1
    root: null
    disable_existing_loggers: false
  env: {}
  mode: RUN
  searchpath: []
  callbacks: {}
  overrides:
    hydra:
    - hydra.mode=RUN
    task:
    - data=open
    - logger=none
    - output_dir=/tmp/x/out
    - task=tree_distance
    - probe=layer
    - probe.layer=7
    - recipe.learning_rate=2e-4
    - recipe.lr_patience=1
    - recipe.patience=2
    - recipe.lr_factor=0.25
  job:
    name: train
    chdir: null
    override_dirname: data=open,logger=none,output_dir=/tmp/x/out,probe.layer=7,probe=layer,recipe.learning_rate=2e-4,recipe.lr_factor=0.25,recipe.lr_patience=1,recipe.patience=2,task=tree_distance
    id: ???
    num: ???
    config_name: config
    env_set: {}
    env_copy: []
    config:
      override_dirname:
        kv_sep: '='
        item_sep: ','
        exclude_keys: []
  runtime:
    version: 1.3.8
    version_base: '1.3'
    cwd: /work/main
    config_sources:
    - path: hydra.conf
      schema: pkg
      provider: hydra
    - path: /work/main/conf
      schema: file
      provider: main
    - path: ''
      schema: structured
      provider: schema
    output_dir: /work/main
    choices:
      multirun: null
      logger: none
      trainer: auto
      data: open
      recipe: fast
      mdl: none
      control: none
      model: bert-base
      probe: layer
      task: tree_distance
      pooler: mean
      head: linear
      hydra/env: default
      hydra/callbacks: null
      hydra/job_logging: none
      hydra/hydra_logging: none
      hydra/hydra_help: default
      hydra/help: train
      hydra/sweeper: basic
      hydra/launcher: basic
      hydra/output: quiet
  verbose: false
