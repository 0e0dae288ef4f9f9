# Every key and its default: docs/settings.md
seed: 42
folds: 3
metric: accuracy

# Training defaults, which any member can override
lr: 1.0e-4
epochs: 2
batch_size: 16
max_length: 128

# Paths are relative to data/raw/
data:
  task: classification
  train: example/train.csv
  # Scored as a holdout, since it has the target column
  test: example/holdout.csv
  # Unlabeled text for MLM and pseudo-labeling
  external: [example/external.csv]
  id: id
  text: text
  target: sentiment

members:
  minilm: {backbone: sentence-transformers/all-MiniLM-L6-v2, frozen_layers: 2}
# A larger encoder is cheap if it stays frozen
probes:
  e5: {model: logistic, backbone: intfloat/e5-small-v2}

# Each pseudo-labeling round and the round that teaches it; {} for none
rounds: {student1: finetune}
# The members that are retrained on pseudo-labels
students: [minilm]

# The number of unlabeled texts to sample
corpus: {size: 1500}
# epochs: 0 disables MLM
mlm: {epochs: 1}
# Fixed weights of the members that teach
pseudo_label: {teachers: {probe/e5: 1}}
student: {schedule: concat, epochs: 1, lr: 2.0e-4}
stack: {trees: 200}
