"""Pretrained model families, Hub and local checkpoints, and word vectors. Imports no torch."""
