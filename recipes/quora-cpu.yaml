# The CPU recipe for quora.yaml: the same stages, for a sample of some tens of thousands of rows.
seed: 42
folds: 4
metric: f1

# Training defaults, which any member can override
epochs: 3
batch_size: 64
max_length: 72
dropout: 0.1
pooling: mean_max

# Paths are relative to data/raw/
data:
  task: classification
  train: train.csv
  test: test.csv
  external: []
  id: qid
  text: question_text
  target: target

members:
  lstm:
    vectors: [glove.840B.300d/glove.840B.300d.txt, paragram_300_sl999/paragram_300_sl999.txt, wiki-news-300d-1M/wiki-news-300d-1M.vec]
  gru:
    vectors: [glove.840B.300d/glove.840B.300d.txt, paragram_300_sl999/paragram_300_sl999.txt, wiki-news-300d-1M/wiki-news-300d-1M.vec]
    cell: gru
    loss: focal

rounds: {}
students: []

# Recurrent networks have no MLM
mlm: {epochs: 0}
