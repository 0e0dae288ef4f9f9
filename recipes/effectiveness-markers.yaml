# Feedback Prize, Predicting Effective Arguments, after the 29th place: the whole essay, with marked spans.
# Reads the competition's download. It needs a GPU, and it has not been run at full size.
seed: 42
folds: 5
metric: log_loss

# Training defaults, which any member can override
epochs: 2
batch_size: 4
max_length: 2048
paragraph_token: true
pooling: mean_max
document_vector: true
gradient_checkpointing: true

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
  markers: {backbone: microsoft/deberta-v3-large, span_encoding: markers}
  types: {backbone: microsoft/deberta-v3-large, span_encoding: types}

rounds: {}
students: []

# epochs: 0 disables MLM. Span masking and prior correction come from other top solutions
mlm: {epochs: 3, mask_rate: 0.45, mask_run: [3, 15]}
blend: {match_priors: true}
stack: {topics: 15}
