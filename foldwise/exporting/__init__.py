"""`foldwise export`: conversion of a model for use without foldwise installed."""
