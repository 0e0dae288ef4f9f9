# The CPU recipe for effectiveness-joined.yaml: the same stages, on one small backbone with half of it frozen.
seed: 42
folds: 3
metric: log_loss

# Training defaults, which any member can override
lr: 2.0e-4
layer_decay: 0.8
frozen_layers: 3
epochs: 2
batch_size: 8
max_length: 512
span_encoding: joined
pooling: first
awp: 3.0e-4
awp_start: 0.8

# Paths are relative to data/raw/
data:
  task: classification
  train: train.csv
  test: test.csv
  # Tables of unlabeled spans, with the same columns
  external: []
  id: discourse_id
  text: discourse_text
  target: discourse_effectiveness
  spans: {document: essay_id, folder: [train], type: discourse_type}

members:
  minilm: {backbone: sentence-transformers/all-MiniLM-L6-v2}

# Each pseudo-labeling round and the round that teaches it; skipped without external text
rounds: {student1: finetune}
students: [minilm]
corpus: {size: 500}
student: {schedule: concat, epochs: 1}

# epochs: 0 disables MLM
mlm: {epochs: 1}
