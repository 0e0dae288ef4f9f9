"""Neural networks: tokenization, pretraining, fine-tuning and inference in PyTorch."""
