# Quora Question Pairs: whether two questions are duplicates. A cross-encoder and a bi-encoder, blended by CV.
# Reads the competition's train.csv and test.csv. It has not been run on them.
seed: 42
folds: 4
metric: log_loss

# Training defaults, which any member can override
lr: 1.0e-4
epochs: 2
batch_size: 32
max_length: 128

# Paths are relative to data/raw/
data:
  task: classification
  train: train.csv
  test: test.csv
  external: []
  text: [question1, question2]
  symmetric: true
  target: is_duplicate

members:
  cross: {backbone: sentence-transformers/all-MiniLM-L6-v2}
  bi: {backbone: sentence-transformers/all-MiniLM-L6-v2, pair_encoding: bi}

rounds: {}
students: []

# MLM would replace the pretrained similarity that the bi-encoder starts from
mlm: {epochs: 0}
