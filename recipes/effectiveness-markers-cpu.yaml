# The CPU recipe for effectiveness-markers.yaml: the same stages, on a small backbone with half of it frozen.
seed: 42
folds: 3
metric: log_loss

# Training defaults, which any member can override
lr: 2.0e-4
epochs: 1
batch_size: 8
max_length: 512
paragraph_token: true
pooling: mean_max
document_vector: true
frozen_layers: 3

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
  markers: {backbone: sentence-transformers/all-MiniLM-L6-v2, span_encoding: markers}
  types: {backbone: sentence-transformers/all-MiniLM-L6-v2, span_encoding: types}

rounds: {}
students: []

# epochs: 0 disables MLM. Span masking and prior correction come from other top solutions
mlm: {epochs: 1, mask_rate: 0.45, mask_run: [3, 15]}
blend: {match_priors: true}
stack: {topics: 15}
