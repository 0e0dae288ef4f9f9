"""The format of an exported model, and prediction with it."""
