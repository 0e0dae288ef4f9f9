"""`--format onnx`: an fp32 graph, its tokenizer, and a standalone module that feeds it as foldwise does."""

import shutil
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from foldwise.core.errors import UserError
from foldwise.core.files import write_json
from foldwise.exporting.model_card import write_model_card
from foldwise.exporting.single_model import KAGGLE_HINT, SingleModel, copy_modules
from foldwise.exporting.standalone import pair_processing, text_processing
from foldwise.exporting.verification import BATCH_SIZE, verify_export
from foldwise.neural.tokenization.examples import TOKENIZER_FILE


def export_onnx(model: SingleModel, output_directory: Path, scores: Mapping[str, float]) -> None:
    """Write and verify model.onnx, the files that `TextProcessor` needs, and a model card with `scores`."""
    if not all(map(find_spec, ["nncf", "onnxscript", "openvino"])):
        raise UserError("--format onnx needs foldwise's `distill` extra. Reinstall foldwise with [distill].")
    from foldwise.serving.onnx_export import ONNX_FILE, GraphExportError, write_onnx_graph
    from foldwise.serving.pair_graph import write_pair_graph

    arguments = (model.network, model.member.example_builder, output_directory / ONNX_FILE)
    has_context = bool(model.settings.context_columns)
    try:
        graph = write_pair_graph(*arguments) if model.pair_settings else write_onnx_graph(*arguments, has_context)
    except GraphExportError as error:
        raise UserError(
            f"{model.directory} cannot be exported as ONNX ({error}). Train it with a built-in pooling. {KAGGLE_HINT}"
        ) from None
    shutil.copyfile(model.member.directory / TOKENIZER_FILE, output_directory / TOKENIZER_FILE)
    write_json(output_directory / text_processing.SETTINGS_FILE, model.dump_settings())
    copy_modules(output_directory, text_processing, *[pair_processing] * bool(model.pair_settings), is_package=False)
    write_model_card(model, output_directory, scores, "onnx")
    processor_class = pair_processing.PairProcessor if model.pair_settings else text_processing.TextProcessor
    processor = processor_class.load(output_directory)
    verify_export(model, lambda rows: processor.predict(lambda inputs: graph(inputs)[0], rows, BATCH_SIZE))
