"""Data loading and validation: tables, labels, spans, duplicates, folds and corpora. Nothing here imports torch."""
