# The CPU recipe for summaries.yaml: the same stages, with a small language model and backbone, one round of
# students in place of three, and no source text in the input.
seed: 42
folds: 4
metric: rmse

# Training defaults, which any member can override
lr: 1.5e-4
epochs: 1
batch_size: 16
max_length: 256
context_tokens: [48, 0]

# Paths are relative to data/raw/
data:
  task: regression
  train: summaries_train.csv
  test: summaries_test.csv
  external: []
  id: student_id
  text: text
  target: [content, wording]
  group: prompt_id
  context: [prompt_question, prompt_text]
  lookup: {tables: [prompts_train.csv, prompts_test.csv], key: prompt_id}

generate:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  topics: 10
  answers: 10
  context: {prompt_question: topic, prompt_text: source}

members:
  minilm: {backbone: sentence-transformers/all-MiniLM-L6-v2}

# Each pseudo-labeling round and the round that teaches it
rounds: {student1: finetune}
students: [minilm]
pseudo_label: {meta: {epochs: 1}}
# First the pseudo-labels, then the gold rows
student: {schedule: two_stage, pseudo_epochs: 1}

# epochs: 0 disables MLM
mlm: {epochs: 0}
stack: {start: mean}
