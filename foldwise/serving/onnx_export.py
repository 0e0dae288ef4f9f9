"""ONNX export of a single model, and int8 post-training quantization if its error is within a tolerance."""

__lazy_modules__ = ["nncf"]

import logging
import warnings
from pathlib import Path
from typing import Any

import nncf
import numpy as np
import openvino
import pandas as pd
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from foldwise.core.arrays import FloatArray
from foldwise.core.columns import is_text_only
from foldwise.members.kinds.network import NeuralMember
from foldwise.members.manifest import MEMBER_MANIFEST_FILE, MemberManifest
from foldwise.neural.log_levels import suppress_log_warnings
from foldwise.neural.modeling.span_model import SpanModel
from foldwise.neural.modeling.transformer import TransformerEncoder
from foldwise.neural.tokenization.example_builder import ExampleBuilder
from foldwise.neural.tokenization.examples import Example
from foldwise.serving.agreement import MAX_EXPORT_ERROR, compute_export_error
from foldwise.serving.openvino_compile import compile_graph
from foldwise.serving.openvino_runtime import OpenVinoSession, pad_batch
from foldwise.tasks.base import Task

logger = logging.getLogger(__name__)

ONNX_FILE = "model.onnx"
INT8_FILE = "model.int8.xml"
MAX_CALIBRATION_TEXTS = 128
MAX_VALIDATION_TEXTS = 512
MAX_VERIFICATION_EXAMPLES = 4


class GraphExportError(Exception):
    """ONNX cannot express the model, or OpenVINO cannot run the graph. The message is the cause's first line."""


class _PaddedBatchModel(nn.Module):
    """A `SpanModel` on right-padded `input_ids` and an `attention_mask`, which any runtime can provide."""

    def __init__(self, model: SpanModel, builder: ExampleBuilder) -> None:
        super().__init__()
        assert isinstance(model.encoder, TransformerEncoder)
        self.backbone: Any = model.encoder.backbone
        self.head = model.head
        self.has_segments = model.encoder.has_segments and builder.template.has_segments
        self.pools_context = builder.pools_context
        self.pools_last_token = builder.pools_last_token
        # The graph of PyTorch's fused attention contains checks for NaN that slow int8 by a quarter.
        self.backbone.set_attn_implementation("eager")

    def forward(self, input_ids: Tensor, attention_mask: Tensor, text_start: Tensor | None = None) -> Tensor:
        """`text_start` is the index of each sequence's first token after its context, if the model reads one."""
        positions = torch.arange(input_ids.shape[1])
        segment_ids = None
        if text_start is not None and self.has_segments:
            segment_ids = (positions >= text_start[:, None]).long()
        hidden_states = encode_padded(self.backbone, input_ids, attention_mask, segment_ids)
        pooling_mask = attention_mask.bool()
        if self.pools_last_token or (text_start is not None and not self.pools_context):
            # A pooling layer expects its first token at index 0.
            lengths = attention_mask.sum(1, keepdim=True)
            starts = lengths - 1 if self.pools_last_token or text_start is None else text_start[:, None]
            indices = torch.minimum(positions + starts, lengths - 1)
            hidden_states = hidden_states.gather(1, indices[..., None].expand_as(hidden_states))
            pooling_mask = positions + starts < lengths
        return self.head.apply_activation(self.head.linear(self.head.pool(hidden_states, pooling_mask)))


def encode_padded(backbone: Any, input_ids: Tensor, attention_mask: Tensor, segment_ids: Tensor | None) -> Tensor:
    """Return the hidden states of a padded batch, with operations that the exporter can trace."""
    # From input_ids, RoBERTa would compute other positions than in training if a text contains the padding token.
    inputs = {"inputs_embeds": backbone.get_input_embeddings()(input_ids)}
    if segment_ids is not None:
        inputs["token_type_ids"] = segment_ids
    # XLNet computes 1.0 - mask, which the exporter cannot trace for an integer mask.
    mask = attention_mask.float() if backbone.config.model_type == "xlnet" else attention_mask
    return backbone(**inputs, attention_mask=mask).last_hidden_state


def write_onnx_graph(
    model: SpanModel, builder: ExampleBuilder, path: Path, has_context: bool = False
) -> openvino.CompiledModel:
    """Save `model` as an ONNX graph, and return that graph compiled in fp32. Raises `GraphExportError`."""
    # Tracing specializes on a size of 1, and on sizes that equal each other.
    attention_mask = (torch.arange(7) < torch.tensor([[7], [5], [4]])).long()
    inputs = {"input_ids": attention_mask * builder.template.separator, "attention_mask": attention_mask}
    dynamic_shapes = {name: {0: "texts", 1: "tokens"} for name in inputs}
    if has_context:
        inputs["text_start"] = torch.full((3,), 2)
        dynamic_shapes["text_start"] = {0: "texts"}
    return trace_graph(_PaddedBatchModel(model, builder), inputs, dynamic_shapes, path)


def trace_graph(
    module: nn.Module, inputs: dict[str, Tensor], dynamic_shapes: dict[str, dict[int, str]], path: Path
) -> openvino.CompiledModel:
    """Export `module` to `path`, and compile it. Raises `GraphExportError` if an axis in `dynamic_shapes` is fixed."""
    try:
        # The warnings concern torch's internals.
        with (
            suppress_log_warnings("torch.onnx"),
            suppress_log_warnings("onnxscript"),
            warnings.catch_warnings(action="ignore"),
        ):
            program = torch.onnx.export(
                module.eval(),
                kwargs=inputs,
                output_names=["predictions"],
                dynamic_shapes=dynamic_shapes,
                verbose=False,
            )
        assert program
        shapes = {value.name: value.shape for value in program.model.graph.inputs if value.shape}
        if any(isinstance(shape[axis], int) for name, shape in shapes.items() for axis in dynamic_shapes[str(name)]):
            raise GraphExportError("its graph would accept only one input shape")
        ClearMetadataAndDocStringPass()(program.model)  # Each node carries a stack trace with absolute paths.
        program.save(path)
        return compile_graph(path, "fp32")
    except (RuntimeError, openvino.frontend.OpConversionFailure) as error:
        raise GraphExportError(str(error.__cause__ or error).strip().partition("\n")[0]) from error


def export_graphs(
    member_directory: Path,
    task: Task,
    texts: pd.DataFrame,
    int8_tolerance: float,
    unseen_texts: pd.DataFrame | None = None,
) -> None:
    """Add an ONNX graph and possibly an int8 graph to a saved member, and name the faster one in its manifest.

    Args:
        member_directory: A neural member with a single model.
        texts: Training rows, from which calibration and validation examples are sampled.
        int8_tolerance: The maximum quantization error, in standard deviations of the predictions. 0 disables int8.
        unseen_texts: Rows that the member was not trained on. They are sampled likewise, and validated separately.
    """
    manifest = MemberManifest.load(member_directory / MEMBER_MANIFEST_FILE)
    member = NeuralMember(member_directory, task, manifest)
    if not is_text_only(texts):
        logger.info("distill: a model with pairs, spans, tags or context predicts in PyTorch.")
        return
    frames = {"training": texts}
    if unseen_texts is not None and len(unseen_texts):
        frames["unseen"] = unseen_texts
    calibration_examples = []
    validation_examples = {}
    for name, frame in frames.items():
        calibration_count = min(MAX_CALIBRATION_TEXTS // len(frames), len(frame) // 2)
        sample = frame.sample(min(len(frame), calibration_count + MAX_VALIDATION_TEXTS), random_state=0)
        calibration_examples += member.example_builder.build_examples(sample[:calibration_count])
        validation_examples[name] = member.example_builder.build_examples(sample[calibration_count:])

    try:
        _write_verified_graph(member, validation_examples["training"][:MAX_VERIFICATION_EXAMPLES])
    except GraphExportError as error:
        # `plan` rejects a custom head that cannot be traced. After any other failure, the trained model is still saved.
        logger.warning(f"distill: the model cannot be exported as ONNX ({error}). It predicts in PyTorch.")
        _remove_files(member_directory, f"{ONNX_FILE}*")
        return
    graph_fields: dict[str, object] = {"graph": ONNX_FILE}
    if int8_tolerance:
        _quantize_model(member_directory / ONNX_FILE, calibration_examples, member_directory / INT8_FILE)
        session = OpenVinoSession(compile_graph(member_directory / INT8_FILE, member.training_config.precision))
        errors = {
            name: _compute_quantization_error(session.predict(examples), member.predict_examples(examples, [0])[0])
            for name, examples in validation_examples.items()
        }
        is_accurate = all(error <= int8_tolerance for error in errors.values())
        summary = " and ".join(f"{error:.3f} on {name} texts" for name, error in errors.items())
        outcome = "kept" if is_accurate else "dropped"
        logger.info(f"distill: int8 changes predictions, in standard deviations, by {summary}, so it is {outcome}.")
        if is_accurate:
            graph_fields = {"graph": INT8_FILE, "int8_drift": round(max(errors.values()), 4)}
        else:
            _remove_files(member_directory, f"{Path(INT8_FILE).stem}.*")
    manifest.model_copy(update=graph_fields).save(member_directory / MEMBER_MANIFEST_FILE)


def _write_verified_graph(member: NeuralMember, examples: list[Example]) -> None:
    """Write the member's ONNX graph, and compare it with the fp32 PyTorch model on `examples`."""
    model = SpanModel.load(member.directory / "fold0", member.task, member.training_config).eval()
    with torch.no_grad():
        expected = model.predict(examples).numpy()
    graph = write_onnx_graph(model, member.example_builder, member.directory / ONNX_FILE)
    error = compute_export_error(graph(pad_batch(examples))[0], expected, model.head.scale.numpy())
    if not error <= MAX_EXPORT_ERROR:
        raise GraphExportError(f"the graph's predictions differ from PyTorch's by {error:.2g}")


def _remove_files(directory: Path, pattern: str) -> None:
    for path in directory.glob(pattern):
        path.unlink()


def _compute_quantization_error(predictions: FloatArray, reference: FloatArray) -> float:
    """Return the maximum over the outputs of the RMS difference, divided by the reference's standard deviation."""
    return float((np.sqrt(np.square(predictions - reference).mean(0)) / reference.std(0).clip(1e-12)).max())


@suppress_log_warnings("nncf")
def _quantize_model(onnx_path: Path, examples: list[Example], output_path: Path) -> None:
    """Quantize statically. Dynamic scales would make a row's prediction depend on the other rows of its batch."""
    model = openvino.Core().read_model(onnx_path)
    # Only the encoder's dense layers are quantized. The head, attention and embeddings would add most of the error.
    matmuls = [node for node in model.get_ordered_ops() if node.get_type_name() == "MatMul"]
    excluded = [node for node in matmuls if node.input(1).get_partial_shape().is_dynamic] + matmuls[-1:]
    model = nncf.quantize(
        model,
        nncf.Dataset([pad_batch([example]) for example in examples]),
        model_type=nncf.ModelType.TRANSFORMER,
        subset_size=len(examples),
        # 7-bit weights, because a CPU without VNNI sums pairs of products in 16 bits, which 8-bit weights overflow.
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE),
        ignored_scope=nncf.Scope([node.get_friendly_name() for node in excluded], types=["Gather"], validate=False),
    )
    openvino.save_model(model, output_path, compress_to_fp16=False)
