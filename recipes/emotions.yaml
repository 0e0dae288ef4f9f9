# GoEmotions (Demszky et al., 2020): 28 emotion labels, of which a comment can have several.
# Reads the published train.tsv and test.tsv, which have no header row and list label indices.
seed: 42
folds: 4
metric: macro_f1

# Training defaults, which any member can override
lr: 1.0e-4
epochs: 3
batch_size: 16
max_length: 128

# Paths are relative to data/raw/
data:
  task: multilabel
  train: train.tsv
  test: test.tsv
  external: []
  columns: [text, labels, id]
  id: id
  text: text
  target: labels
  # The name of each index, from 0
  classes: [admiration, amusement, anger, annoyance, approval, caring, confusion, curiosity, desire, disappointment, disapproval, disgust, embarrassment, excitement, fear, gratitude, grief, joy, love, nervousness, optimism, pride, realization, relief, remorse, sadness, surprise, neutral]

members:
  minilm: {backbone: sentence-transformers/all-MiniLM-L6-v2}

rounds: {}
students: []

mlm: {epochs: 0}
