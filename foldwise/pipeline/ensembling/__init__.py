"""The stages that fit the level-2 model and export it."""
