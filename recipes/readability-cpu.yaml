# The CPU recipe for readability.yaml: the same stages, on one small backbone.
seed: 42
folds: 4
metric: rmse

# Training defaults, which any member can override
lr: 1.5e-4
epochs: 3
batch_size: 16
max_length: 256
pooling: attention

# Paths are relative to data/raw/
data:
  task: regression
  train: train.csv
  test: test.csv
  # Stories and articles of any length, which are split into chunks of the excerpts' lengths
  external: []
  id: id
  text: excerpt
  target: target

members:
  minilm: {backbone: sentence-transformers/all-MiniLM-L6-v2}
probes:
  svr: {model: svr, member: minilm}

# Each pseudo-labeling round and the round that teaches it; skipped without external text
rounds: {student1: finetune}
students: [minilm]
corpus: {size: 6000}
pseudo_label: {share_per_fold: true}
student: {schedule: concat, epochs: 2}

# epochs: 0 disables MLM
mlm: {epochs: 0}
