"""The quality benchmark suite: any settings against any other, on samples of seven public data sets."""
