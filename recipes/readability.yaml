# CommonLit Readability Prize, after the 13th place: four families, students on chunked passages, and an SVR.
# Reads the competition's train.csv and test.csv. It needs a GPU, and it has not been run at full size.
seed: 42
folds: 5
metric: rmse

# Training defaults, which any member can override
epochs: 3
batch_size: 16
max_length: 320
pooling: attention

# Paths are relative to data/raw/
data:
  task: regression
  train: train.csv
  test: test.csv
  # Stories and articles of any length, which are split into chunks of the excerpts' lengths
  external: []
  id: id
  text: excerpt
  target: target

members:
  roberta: {backbone: FacebookAI/roberta-large}
  xlnet: {backbone: xlnet/xlnet-large-cased}
  electra: {backbone: google/electra-large-discriminator}
  deberta: {backbone: microsoft/deberta-v3-large}
probes:
  svr: {model: svr, member: deberta}

# Each pseudo-labeling round and the round that teaches it; skipped without external text
rounds: {student1: finetune}
students: [roberta, deberta]
corpus: {size: 26000}
pseudo_label: {share_per_fold: true}
student: {schedule: concat}

# epochs: 0 disables MLM
mlm: {epochs: 0}
