# CommonLit, Evaluate Student Summaries, after the 1st place: generated prompts and meta pseudo labels.
# Reads the competition's download. It needs a GPU, and it has not been run at full size.
seed: 42
folds: 4
metric: rmse

# Training defaults, which any member can override
epochs: 2
batch_size: 8
max_length: 2048
# Pooling covers the summary alone, as in the 2nd place
context_tokens: [96, 1400]
gradient_checkpointing: true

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
  model: Qwen/Qwen2.5-7B-Instruct
  topics: 500
  answers: 10
  context: {prompt_question: topic, prompt_text: source}

members:
  deberta: {backbone: microsoft/deberta-v3-large}

# Each pseudo-labeling round and the round that teaches it
rounds: {student1: finetune, student2: student1, student3: student2}
students: [deberta]
pseudo_label: {meta: {epochs: 1}}
# First the pseudo-labels, then the gold rows
student: {schedule: two_stage, pseudo_epochs: 2}

# epochs: 0 disables MLM
mlm: {epochs: 0}
stack: {start: mean}
