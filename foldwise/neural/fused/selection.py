"""Whether an encoder takes the fused path. If that path fails its check here, unfused operations run instead."""

import logging

import torch

from foldwise.neural import hardware
from foldwise.neural.modeling.encoder import Encoder
from foldwise.neural.modeling.transformer import TransformerEncoder

logger = logging.getLogger(__name__)

_verification_results: dict[tuple, bool] = {}


def can_use_fused_path(encoder: Encoder, dtype: torch.dtype, for_training: bool) -> bool:
    """The check runs once per process for each architecture, dtype and device."""
    if not (
        hardware.are_fused_kernels_enabled() and isinstance(encoder, TransformerEncoder) and encoder.supports_fusion
    ):
        return False
    config = encoder.backbone.config
    key = config.model_type, config.hidden_size, config.num_attention_heads, dtype, hardware.get_device()
    if _verification_results.get((*key, True)):
        return True
    if (*key, for_training) not in _verification_results:
        _verification_results[*key, for_training] = _verify_encoder(encoder, dtype, for_training)
    return _verification_results[*key, for_training]


def _verify_encoder(encoder: TransformerEncoder, dtype: torch.dtype, for_training: bool) -> bool:
    try:
        from foldwise.neural.fused.verification import verify_fused_path

        verify_fused_path(encoder.backbone.config, dtype, for_training)
    except Exception as error:  # Triton, its C compiler and the driver each raise classes of their own.
        reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        logger.warning(f"The fused GPU kernels are unusable here ({reason}). Using the slower unfused operations.")
        return False
    return True
