# Feedback Prize, Predicting Effective Arguments, after the 15th place: an essay's spans joined into one sequence.
# Reads the competition's download. It needs a GPU, and it has not been run at full size.
seed: 42
folds: 5
metric: log_loss

# Training defaults, which any member can override
lr: 5.0e-6
layer_decay: 0.8
layer_groups: 6
epochs: 2
batch_size: 4
max_length: 2048
span_encoding: joined
pooling: first
awp: 3.0e-4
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
  large: {backbone: microsoft/deberta-large}
  xlarge: {backbone: microsoft/deberta-xlarge}
  v2: {backbone: microsoft/deberta-v2-xlarge}
  v3: {backbone: microsoft/deberta-v3-large}

# Each pseudo-labeling round and the round that teaches it; skipped without external text
rounds: {student1: finetune}
students: [large, v3]
student: {schedule: concat}

# epochs: 0 disables MLM
mlm: {epochs: 3}
