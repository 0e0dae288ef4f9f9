# The CPU recipe for lmsys.yaml: the same stages, with a small decoder that teaches a small encoder. The decoder reads
# each row in both orders, in up to 512 tokens, so use a sample of a few hundred rows.
seed: 42
folds: 3
metric: log_loss

# Training defaults, which any member can override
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
  smollm:
    backbone: HuggingFaceTB/SmolLM2-135M-Instruct
    lora: {r: 16}
    template: "{text}\nWhich response is better?"
  minilm: {backbone: sentence-transformers/all-MiniLM-L6-v2}

rounds: {student1: finetune}
students: [minilm]
pseudo_label: {teachers: {smollm: 1}}
student: {gold_weight: 0.5}

# The teacher is too slow to serve
blend: {exclude: [smollm]}
average: [student1/minilm]

mlm: {epochs: 0}
