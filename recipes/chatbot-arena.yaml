# LMSYS Chatbot Arena Human Preference Predictions: which of two responses to a prompt wins, or a tie.
# Reads the competition's train.csv and test.csv. It needs a GPU, and has not been run on them.
seed: 42
folds: 4
metric: log_loss

# Training defaults, which any member can override
lr: 2.0e-5
epochs: 1
batch_size: 16
max_length: 512

# Paths are relative to data/raw/
data:
  task: preference
  train: train.csv
  test: test.csv
  external: []
  id: id
  context: [prompt]
  text: [response_a, response_b]
  target: [winner_model_a, winner_model_b, winner_tie]

members:
  cross: {backbone: microsoft/deberta-v3-base}
  bi: {backbone: microsoft/deberta-v3-base, pair_encoding: bi}

rounds: {}
students: []

mlm: {epochs: 0}
