"""Conversion to a stock transformers classifier, where one computes exactly the same function.

foldwise's head is one linear layer. Stock heads pool one token, and put a dense layer and an activation before their
output layer. DeBERTa's and XLNet's activations can be switched off. DistilBERT's ReLU and ELECTRA's GELU satisfy
f(x) - f(-x) = x, so two hidden units pass on each output. No weights cancel the tanh of BERT, RoBERTa and MPNet, or the
layer norm of ModernBERT.
"""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import AutoModelForSequenceClassification, PreTrainedModel

# By model type, the names of the head's dense layer and output layer.
PAIRED_UNIT_LAYERS = {
    "distilbert": ("pre_classifier", "classifier"),
    "electra": ("classifier.dense", "classifier.out_proj"),
}
POSITION_EMBEDDINGS = "embeddings.position_embeddings.weight"


def build_stock_model(
    backbone: PreTrainedModel, weight: Tensor, bias: Tensor, options: dict[str, Any], max_length: int, pools_last: bool
) -> PreTrainedModel | None:
    """Return a stock classifier for a model with `pooling: first`, or None if its family has no exact one.

    Args:
        backbone: The fine-tuned encoder.
        weight: Of the linear head, outputs x hidden size.
        bias: Of the linear head.
        options: Further keys of the configuration, such as the labels.
        max_length: The number of absolute positions to keep, so that a longer input is an error.
        pools_last: Whether the classification token is the last one, as in XLNet.
    """
    config = deepcopy(backbone.config)
    config.update(options)
    output_count, hidden_size = weight.shape
    encoder_state = backbone.state_dict()
    if config.model_type == "xlnet":
        summary_type = "last" if pools_last else "first"
        config.update({"summary_type": summary_type, "summary_use_proj": False, "summary_activation": "linear"})
        layers = {"logits_proj": (weight, bias)}
    elif pools_last:
        return None
    elif config.model_type in ("deberta", "deberta-v2"):
        config.update({"pooler_hidden_act": "linear", "pooler_hidden_size": hidden_size})
        layers = {"pooler.dense": (torch.eye(hidden_size), torch.zeros(hidden_size)), "classifier": (weight, bias)}
    elif config.model_type in PAIRED_UNIT_LAYERS and 2 * output_count <= hidden_size:
        dense_name, output_name = PAIRED_UNIT_LAYERS[config.model_type]
        signs = torch.cat([torch.eye(output_count), -torch.eye(output_count)], 1)
        signs = pad(signs, (0, hidden_size - 2 * output_count))
        layers = {dense_name: (signs.T @ weight, torch.zeros(hidden_size)), output_name: (signs, bias)}
        config.max_position_embeddings = max_length
        encoder_state[POSITION_EMBEDDINGS] = encoder_state[POSITION_EMBEDDINGS][:max_length]
    else:
        return None
    model = AutoModelForSequenceClassification.from_config(config)
    state = {f"{model.base_model_prefix}.{name}": tensor for name, tensor in encoder_state.items()}
    for name, (layer_weight, layer_bias) in layers.items():
        state |= {f"{name}.weight": layer_weight, f"{name}.bias": layer_bias}
    model.load_state_dict(state)
    return model
