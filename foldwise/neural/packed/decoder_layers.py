"""The pre-norm decoder layer of Llama, Mistral, Qwen, Gemma and SmolLM on packed tokens, on any device.

It replaces the `forward` method of the transformers layer, whose submodules hold the parameters. So gradient
checkpointing and FSDP, which wrap a layer's call, work as they do on the stock model.
"""

from functools import cache
from typing import Any

from torch import Tensor, nn

from foldwise.neural.packed.causal_attention import SequenceViews, compute_causal_attention
from foldwise.neural.packed.lora_linear import apply_linear_layers
from foldwise.neural.packed.rms_norm import apply_rms_norm

# The cosines and the signed sines of rotary position embedding, each tokens x 1 x head size.
Rotation = tuple[Tensor, Tensor]


@cache
def create_packed_layer_class(base: type[nn.Module]) -> type[nn.Module]:
    return type(base.__name__, (base,), {"forward": _run_layer})


def _run_layer(
    layer: Any, hidden_states: Tensor, layout: SequenceViews, rotation: Rotation, output_indices: Tensor | None
) -> Tensor:
    """Map tokens x hidden size to the same, or to only the tokens at `output_indices`."""
    context = _attend(layer.self_attn, apply_rms_norm(layer.input_layernorm, hidden_states), layout, rotation)
    if output_indices is not None:
        context = context.index_select(0, output_indices)
        hidden_states = hidden_states.index_select(0, output_indices)
    (attended,) = apply_linear_layers(context, layer.self_attn.o_proj)
    if hasattr(layer, "pre_feedforward_layernorm"):  # Gemma 2 and 3 also normalize each block's output.
        hidden_states = hidden_states + apply_rms_norm(layer.post_attention_layernorm, attended)
        mlp_output = _run_mlp(layer.mlp, apply_rms_norm(layer.pre_feedforward_layernorm, hidden_states))
        return hidden_states + apply_rms_norm(layer.post_feedforward_layernorm, mlp_output)
    hidden_states = hidden_states + attended
    return hidden_states + _run_mlp(layer.mlp, apply_rms_norm(layer.post_attention_layernorm, hidden_states))


def _attend(attention: Any, inputs: Tensor, layout: SequenceViews, rotation: Rotation) -> Tensor:
    projected = apply_linear_layers(inputs, attention.q_proj, attention.k_proj, attention.v_proj)
    query, key, value = (tensor.unflatten(1, (-1, attention.head_dim)) for tensor in projected)
    if hasattr(attention, "q_norm"):
        query = apply_rms_norm(attention.q_norm, query)
        key = apply_rms_norm(attention.k_norm, key)
    if getattr(attention, "use_rope", True):
        query = _rotate(query, rotation)
        key = _rotate(key, rotation)
    config = attention.config
    window_size = (
        config.sliding_window if config.model_type == "mistral" else getattr(attention, "sliding_window", None)
    )
    dropout = attention.attention_dropout * attention.training
    softcap = getattr(attention, "attn_logit_softcapping", None) if config.model_type == "gemma2" else None
    return compute_causal_attention(query, key, value, layout, attention.scaling, dropout, window_size, softcap)


def _rotate(heads: Tensor, rotation: Rotation) -> Tensor:
    cosines, signed_sines = rotation
    return (heads * cosines).addcmul_(heads.roll(heads.shape[2] // 2, 2), signed_sines)


def _run_mlp(mlp: Any, inputs: Tensor) -> Tensor:
    gates, values = apply_linear_layers(inputs, mlp.gate_proj, mlp.up_proj)
    return apply_linear_layers(mlp.act_fn(gates) * values, mlp.down_proj)[0]
