task:
  name: tree_distance
  spans: null
  multi_label: null
  scored_labels: .*
  unscored_labels: []
  column: auto
  feature: null
  columns:
    text: null
    label: null
    document: null
    start: null
    end: null
    char_start: null
    char_end: null
    word: null
    start2: null
    end2: null
    char_start2: null
    char_end2: null
    word2: null
  label_separator: null
  rank: 128
  punctuation: upos
model:
  path: google-bert/bert-base-uncased
  revision: null
  label: null
  tokenizer: null
  base: null
  max_length: null
  trust_remote_code: false
recipe:
  name: fast
  learning_rate: 0.0002
  output_rate_factor: 8.0
  amsgrad: false
  warmup_steps: 100
  clip_norm: 5.0
  center_inputs: true
  prior_bias: true
  average_weights: true
  batch_size: 32
  batch_unit: sentence
  min_batch_targets: 128
  batch_by_length: false
  check_every: null
  max_steps: null
  min_gain: 0.001
  watch_loss: true
  lr_patience: 1
  lr_factor: 0.25
  min_learning_rate: 0.0
  patience: 2
head:
  _target_: probing.probes.heads.LinearHead
pooler:
  _target_: probing.probes.pooling.MeanPooler
probe:
  mode: layer
  layer: 7
  normalize: null
  dropout: 0.2
  projection: 256
control:
  name: none
  seed: 0
  keep_embeddings: false
mdl:
  preset: []
  fractions: null
  sizes: null
  strict: false
  warm_start: false
data:
  source: open
  train: null
  dev: null
  test: null
  encoding: null
  limit: null
  seed: 0
  jiant_dir: null
  jiant_corpus: null
trainer:
  accelerator: auto
  threads: null
logger:
  name: none
  project: probing
  entity: null
  group: null
cache:
  budget_gb: null
precision: auto
seed: 0
output_dir: /tmp/x/out
force: false
