"""A trial ONNX export of the distilled model's custom pooling head, so that a failure precedes all training."""

import io
import logging
import warnings
from contextlib import redirect_stderr, redirect_stdout

from foldwise.core.custom_code import CustomCode
from foldwise.core.errors import UserError


def validate_pooling_export(pooling: CustomCode, hidden_size: int) -> None:
    """Raise `UserError` unless ONNX can express `pooling` for any number of texts and tokens."""
    import torch  # Only a project with a custom head needs it in this stage.

    mask = torch.arange(7) < torch.tensor([[7], [5], [4]])
    axes = {0: "texts", 1: "tokens"}
    inputs = (torch.ones(*mask.shape, hidden_size), mask)
    module = pooling.load()(hidden_size).eval()
    # The exporter reports a failure on every channel, with the partial graph.
    disabled_level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            # As in `write_onnx_graph`. `torch.export.export` alone cannot trace an LSTM with a dynamic length.
            program = torch.onnx.export(module, inputs, dynamic_shapes=(axes, axes), verbose=False)
        assert program
        if any(isinstance(size, int) for value in program.model.graph.inputs for size in (value.shape or ())[:2]):
            raise ValueError("its graph would accept only one input shape")
    except Exception as error:  # Tracing runs the user's code, and its errors have no common base class.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(
            f"{pooling} cannot be exported as ONNX ({cause}). Remove its branches and loops on tensor values or "
            "sizes, or set pooling: mean in `distill`."
        ) from None
    finally:
        logging.disable(disabled_level)
