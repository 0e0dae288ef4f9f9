# Named entity recognition on WNUT 2017, or on any CoNLL files. It is sized for a CPU. On a GPU, use a larger, cased
# backbone with its default lr.
seed: 42
folds: 3
metric: entity_f1

# Training defaults, which any member can override
lr: 1.0e-4
epochs: 3
batch_size: 16

# Paths are relative to data/raw/
data:
  task: token_classification
  train: train.conll
  test: test.conll
  external: []
  text: tokens
  target: tags

members:
  minilm: {backbone: sentence-transformers/all-MiniLM-L6-v2}

# Skipped without external text
rounds: {student1: finetune}
students: [minilm]

mlm: {epochs: 0}
# The stacker fits trees for each tag on all words, so it gets fewer and larger steps
stack: {start: blend, trees: 50, lr: 0.08}
