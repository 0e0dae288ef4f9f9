# After the winner of LMSYS Chatbot Arena Human Preference Predictions: in each fold, two large decoders teach a
# smaller one, whose folds are then averaged. Reads the competition's train.csv and test.csv.
# It needs GPUs of 80 GB and access to the gated Llama and Gemma models, and has not been run at this size.
seed: 42
folds: 5
metric: log_loss

# Training defaults, which any member can override
lr: 5.0e-5
epochs: 1
batch_size: 64
max_length: 2048
gradient_checkpointing: true
lora: {r: 64, alpha: 128}
template: "{text}\nWhich response is better?"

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
  llama: {backbone: meta-llama/Meta-Llama-3-70B-Instruct, quantization: nf4}
  qwen: {backbone: Qwen/Qwen2-72B-Instruct, quantization: nf4}
  gemma: {backbone: google/gemma-2-9b-it}

rounds: {student1: finetune}
students: [gemma]
pseudo_label: {teachers: {llama: 1, qwen: 1}}
student: {gold_weight: 0.5}

# The teachers are too slow to serve
blend: {exclude: [llama, qwen]}
average: [student1/gemma]

mlm: {epochs: 0}
