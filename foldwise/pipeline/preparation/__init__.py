"""The stages that turn the raw files into tables and corpora."""
