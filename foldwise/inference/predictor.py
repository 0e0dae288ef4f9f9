"""Inference with an exported model. It needs no DVC, git or network."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from foldwise.core.columns import FLAG_DESCRIPTIONS, get_text_columns
from foldwise.core.errors import UserError
from foldwise.core.model_cache import ModelCache
from foldwise.core.progress import create_progress_bar
from foldwise.core.serialization import parse_dataclass
from foldwise.data.frames import assemble_frame, convert_rows
from foldwise.data.inputs import INPUT_READERS, InputReader
from foldwise.data.submission import build_submission, map_submission_columns
from foldwise.data.tables import Table, write_chunks
from foldwise.inference.exported_model import ExportedModel
from foldwise.inference.resources import create_model_cache
from foldwise.inference.snapshot import ModelSnapshot
from foldwise.inference.snapshot_member import SnapshotMember
from foldwise.members.base import FoldPredictions, Member
from foldwise.tasks.base import Predictions

logger = logging.getLogger(__name__)

# Fold models that do not fit in memory together are reloaded for each chunk, so chunks are large.
ROWS_PER_CHUNK = 20_000


@dataclass(frozen=True)
class Predictor:
    """An exported model, with its members, level-2 model and thresholds. Create one with `Predictor.load`.

    A row's prediction depends only on its document. A predictor is thread-safe. It can be pickled, without its
    weights, for another process on the same machine.

        predictor = Predictor.load("models/final")
        predictor.predict(["A fine film.", "Two dull hours."])
    """

    model: ExportedModel
    members: dict[str, Member]

    @classmethod
    def load(
        cls, path: str | Path, trust_code: bool = False, device: str | None = None, memory_budget: float | None = None
    ) -> Self:
        """Open an exported model and verify its checksums. Weights are loaded at the first prediction.

        The predictor keeps its model even if the directory is later replaced or deleted.

        Args:
            path: `models/final`, `models/distilled`, `models/refit/NAME`, `models/averaged/NAME`, or a copy of one.
            trust_code: Whether to execute the Python source that a model with a custom pooling head contains.
            device: "cpu", "cuda" or "cuda:N", for the neural networks. By default, an exported graph runs on the CPU,
                and PyTorch weights on the current GPU if there is one.
            memory_budget: The maximum total bytes of the models that stay loaded. The others are loaded for each call,
                one at a time. By default, models stay loaded while most of the device's memory is free.

        Raises:
            UserError: The model is missing, damaged or of a newer format, or it needs `trust_code`. Or `device` is
                not available, or `memory_budget` is not a number of bytes.
        """
        cache = create_model_cache(device, memory_budget)
        snapshot = ModelSnapshot(Path(path))
        # No graph is compiled yet, because a process that forks after compilation hangs.
        return cls.from_manifest(snapshot, snapshot.verify(), {}, trust_code, cache)

    @classmethod
    def from_manifest(
        cls,
        snapshot: ModelSnapshot,
        content: dict[str, Any],
        graphs: Mapping[str, Future[Any]],
        trust_code: bool,
        cache: ModelCache,
    ) -> Self:
        """Finish loading from the results of `preload_model`."""
        model = parse_dataclass(ExportedModel, content)
        members: dict[str, Member] = {
            key: SnapshotMember(snapshot, key, model.evaluator.task, cache, graphs.get(key))
            for key in model.combiner.members
        }
        snapshot.check_unchanged()
        if not trust_code and any(member.manifest.has_custom_code for member in members.values()):
            raise UserError(
                f"{snapshot.original_directory} has a custom head, whose Python code would run on this machine. "
                "If you trust its author, pass --trust-code, or trust_code=True."
            )
        # A lookup rejects new text, so it runs before any network spends time on that text.
        return cls(model, dict(sorted(members.items(), key=lambda entry: not entry[1].manifest.is_lookup)))

    def predict(
        self,
        rows: Any,
        flags: bool = False,
        documents: str | Path | None = None,
        lookup: str | Path | None = None,
    ) -> pd.DataFrame:
        """Predict rows that are in memory.

        Args:
            rows: A sequence of texts or of text pairs, or anything that `pandas.DataFrame` accepts, such as a list of
                dicts. A table needs the input columns of the training file, under the same names.
            flags: Whether to add the boolean columns `text_blank` and `text_truncated`.
            documents: The directory with the documents of a span task.
            lookup: A table with the context columns that `rows` lacks.

        Returns:
            One row per input row, with the same order and index. The first column is the id, or `row` if the input
            has none. Then come the targets for regression, or the label and `prob_CLASS` for classification.
            A multi-label model gives one 0/1 column per label, and then `prob_LABEL` for each.
            Token classification instead gives one row per entity, `id, start, end, label, score, text`, with the
            index of its input row. `attrs` holds the numbers of blank and truncated texts, as `text_blank` and
            `text_truncated`.

        Raises:
            UserError: `rows` is not a table of texts, or it lacks a column that the model needs.
        """
        inputs = self.model.inputs
        table, frame = convert_rows(rows, inputs.text_columns)
        task = self.model.evaluator.task
        reader = INPUT_READERS[task.row_unit](inputs, span_types=task.span_types)
        reader = reader.with_path_overrides(documents, lookup)
        predictions = self._predict_table(table, reader, self._find_id_column(table), 0, flags)
        if frame is None:
            return predictions
        input_rows = predictions.index.to_numpy()
        predictions = predictions.set_axis(frame.index[input_rows])
        if inputs.id in frame.columns:
            ids = frame[inputs.id] if frame is rows else frame[inputs.id].infer_objects()
            predictions[predictions.columns[0]] = ids.array[input_rows]  # Keeps the dtype, for joins.
        return predictions

    def predict_file(
        self,
        source: str | Path,
        output: str | Path,
        like: str | Path | None = None,
        flags: bool = False,
        documents: str | Path | None = None,
        lookup: str | Path | None = None,
        encoding: str | None = None,
        columns: Sequence[str] = (),
    ) -> None:
        """Predict a table of any size in chunks, and log the number of rows.

        Args:
            source: The input table. Its suffix selects the format.
            output: Receives the columns that `predict` returns. Its suffix selects the format.
            like: A sample submission, whose column names and order `output` takes instead.
            flags: Whether to add the boolean columns `text_blank` and `text_truncated`.
            documents: The directory with the documents of a span task. By default it is sought beside `source`.
            lookup: A table with the context columns that `source` lacks. By default it is sought beside `source`.
            encoding: Overrides the detected text encoding.
            columns: The column names of a file without a header row.

        Raises:
            UserError: An input is unreadable or lacks a column, `like` has a column that the model does not predict,
                or `output` is one of the inputs.
        """
        source = Path(source)
        output = Path(output)
        inputs = self.model.inputs
        evaluator = self.model.evaluator
        reader_class = INPUT_READERS[evaluator.task.row_unit]
        reader = reader_class.from_table_path(source, inputs, source.parent, evaluator.task.span_types)
        reader = reader.with_path_overrides(documents, lookup).with_format(source, encoding, columns)
        for input_path in filter(None, [source, like, *reader.lookup_paths]):
            if output.exists() and output.samefile(input_path):
                raise UserError(f"{output} is an input, and would be overwritten. Choose another output file.")
        column_map = {}
        if like:
            column_map = map_submission_columns(Path(like), evaluator.task, evaluator.metric_name, inputs.id)
        # A submission requires the input's ids. Row numbers in their place would be silently wrong.
        required_id = next((inputs.id or name for name, column in column_map.items() if column is None), None)
        counts: Counter[str] = Counter()
        chunk_size = ROWS_PER_CHUNK // reader.row_expansion

        def predict_chunks() -> Iterator[pd.DataFrame]:
            with create_progress_bar(f"predict {source}", None, "row") as progress_bar:
                for table in reader.read_chunks(source, chunk_size):
                    id_column = required_id or self._find_id_column(table)
                    predictions = self._predict_table(table, reader, id_column, counts["rows"], flags)
                    counts.update(predictions.attrs, rows=len(table))  # type: ignore[arg-type]
                    progress_bar.update(len(table))
                    if column_map:
                        submission = build_submission(predictions, column_map)
                        predictions = submission.assign(**predictions.filter(list(FLAG_DESCRIPTIONS)))
                    yield predictions

        write_chunks(predict_chunks(), output)
        logger.info(format_prediction_summary(counts["rows"], counts))

    def predict_members(self, frame: pd.DataFrame) -> dict[str, FoldPredictions]:
        """Return each member's predictions of `frame`, which has the internal columns of `core.columns`."""
        return {key: member.predict(frame) for key, member in self.members.items()}

    def predict_arrays(
        self, frame: pd.DataFrame, member_predictions: Mapping[str, FoldPredictions] | None = None
    ) -> Predictions:
        """Return rows x outputs for `frame`. Pass the result of `predict_members` to avoid computing it again."""
        member_predictions = member_predictions or self.predict_members(frame)
        values_by_member = {key: predictions.values for key, predictions in member_predictions.items()}
        features = self.model.feature_extractor.transform(frame) if self.model.combiner.trees else frame
        return self.model.combiner.predict(self.model.evaluator, values_by_member, features)

    def build_output_table(
        self,
        frame: pd.DataFrame,
        id_column: str | None,
        member_predictions: Mapping[str, FoldPredictions],
        flags: bool = False,
    ) -> pd.DataFrame:
        """Combine the result of `predict_members` into the table that `predict` returns."""
        values, hard_predictions = self.predict_arrays(frame, member_predictions)
        levels_by_target = self.model.combiner.thresholds.levels
        if levels_by_target and all(level.is_integer() for levels in levels_by_target for level in levels):
            hard_predictions = hard_predictions.astype(int)
        columns = self.model.evaluator.task.build_output_columns(Predictions(values, hard_predictions))
        table = assemble_frame([id_column or "row", *columns], [frame["id"].array, *columns.values()])
        table.columns = table.columns.copy(deep=True)  # The caller may write to `columns.values`.
        blank_masks = [[not text.strip() for text in frame[name].tolist()] for name in get_text_columns(frame)]
        flag_masks = {
            "text_blank": np.any(blank_masks, axis=0),
            "text_truncated": np.any([predictions.truncated for predictions in member_predictions.values()], axis=0),
        }
        table.attrs = {flag: int(mask.sum()) for flag, mask in flag_masks.items()}
        return table.assign(**flag_masks) if flags else table

    def _predict_table(
        self, table: Table, reader: InputReader, id_column: str | None, first_row: int, flags: bool
    ) -> pd.DataFrame:
        task = self.model.evaluator.task
        if flags:
            task.require_row_output("flags describe texts", "Omit that option.")
        frame = reader.build_member_rows(reader.read_inputs(table, id_column, first_row), first_row)
        output_table = self.build_output_table(frame, id_column, self.predict_members(frame), flags)
        predictions = task.aggregate_output(output_table, frame)
        blank_count = output_table.attrs["text_blank"] + reader.count_omitted_rows(table, frame)
        predictions.attrs = output_table.attrs | {"text_blank": blank_count}
        return predictions

    def _find_id_column(self, table: Table) -> str | None:
        name = self.model.inputs.id
        return name if name and table.has_column(name) else None


def format_prediction_summary(row_count: int, flag_counts: Mapping, unit: str = "rows") -> str:
    sentences = [
        f"{flag_counts[flag]:,} texts {description}."
        for flag, description in FLAG_DESCRIPTIONS.items()
        if flag_counts[flag]
    ]
    return " ".join([f"Predicted {row_count:,} {unit}.", *sentences])
