"""The training loop, and the objectives and methods that use it."""
