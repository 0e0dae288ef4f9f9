"""Label error detection: the training rows, ranked by how strongly their out-of-fold prediction contradicts the label.

For classes this is the self-confidence ranking of confident learning. If the probabilities are calibrated and errors
are spread evenly over the classes, it sorts the rows by the posterior probability that their label is wrong.
"""

import pandas as pd

from foldwise.report.error_analysis import MAX_QUOTE_LENGTH, rank_errors
from foldwise.report.splits import EvaluationSplit

# A spreadsheet parses such a cell as a formula. `write_table` escapes only those that could run code.
FORMULA_START = r"^(\s*[-+=@])"


def build_label_issue_table(split: EvaluationSplit) -> pd.DataFrame:
    """Return the rows whose label differs from the final model's prediction, the most likely label error first."""
    task = split.evaluator.task
    y_true = task.harden_labels(split.data.values)
    errors = rank_errors(split)
    descriptions = [
        task.describe_error(y_true, split.final_predictions, row, output)
        for row, output in zip(errors.rows.tolist(), errors.outputs.tolist(), strict=True)
    ]
    locations, texts = task.describe_rows(split.data.frame.iloc[errors.rows])
    return locations.assign(
        score=errors.sizes.round(4),
        target=[description.target for description in descriptions],
        label=[description.true_label for description in descriptions],
        suggested_label=[description.predicted_label for description in descriptions],
        **{name: _quote_texts(texts[name]) for name in texts.columns},
    )


def _quote_texts(texts: pd.Series) -> pd.Series:
    quotes = texts.where(texts.str.len() <= MAX_QUOTE_LENGTH, texts.str[:MAX_QUOTE_LENGTH] + "…")
    return quotes.str.replace(FORMULA_START, r"'\1", regex=True)
