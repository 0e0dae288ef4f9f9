"""The level-2 model: blending, stacking and the selection among them. Imports no torch."""
