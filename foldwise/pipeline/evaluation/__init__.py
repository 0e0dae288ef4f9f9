"""The stages that predict the test file and score every model."""
