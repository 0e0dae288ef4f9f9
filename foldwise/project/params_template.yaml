# After a change here, `foldwise check` validates it and `dvc repro` reruns what it affects.
seed: 42
folds: 4
# Regression: rmse, mae, pearson, spearman, qwk. Classification: log_loss, accuracy, f1, macro_f1, auc, qwk,
# map_at_3. Multilabel: log_loss, auc, micro_f1, macro_f1. Preference: log_loss, accuracy, macro_f1, auc.
# Token classification: entity_f1.
metric: accuracy

# Training defaults, which any member can override. max_length null is 512 tokens, or the backbone's limit.
lr: 1.0e-4
epochs: 3
batch_size: 16
max_length: null

# Paths are relative to data/raw/
data:
  task: classification
  train: train.csv
  # Rows to predict, scored as a holdout if they have labels
  test: null
  # Unlabeled text for MLM and pseudo-labeling
  external: []
  id: null
  text: text
  target: label
  # Rows with one value in this column share a fold
  group: null

members: {}

# Each pseudo-labelling round and its teacher round; skipped without external text
rounds: {student1: finetune}
# The members that are retrained on pseudo-labels
students: []

# 0 epochs is off
mlm: {epochs: 1}
