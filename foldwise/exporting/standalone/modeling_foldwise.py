"""A transformers model trained with foldwise: a stock encoder, a pooling layer and one linear layer."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import SequenceClassifierOutput

from foldwise.neural.modeling.pooling import POOLINGS


class FoldwiseConfig(PretrainedConfig):
    """Has the keys `encoder_settings`, `pooling`, `pooled_size` and `max_sequence_length`."""

    # transformers has no class for this type, so loading without trust_remote_code fails.
    model_type = "foldwise"


class FoldwiseForSequenceClassification(PreTrainedModel):
    config_class = FoldwiseConfig

    def __init__(self, config: FoldwiseConfig) -> None:
        super().__init__(config)
        encoder_config = AutoConfig.for_model(**config.encoder_settings)
        self.encoder = AutoModel.from_config(encoder_config)
        if hasattr(self.encoder, "pooler"):
            self.encoder.pooler = None
        self.pool = POOLINGS[config.pooling](encoder_config.hidden_size)
        self.classifier = nn.Linear(config.pooled_size, len(config.id2label or {}))
        self.post_init()

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> SequenceClassifierOutput:
        """Return logits or target values, sequences x outputs, from right-padded sequences x tokens."""
        if attention_mask is None:
            attention_mask = torch.ones_like(input_ids)
        max_length = self.config.max_sequence_length
        if (length := int(attention_mask.sum(1).max())) > max_length:
            raise ValueError(f"a sequence must have at most {max_length} tokens, got {length}. See README.md.")
        if not attention_mask[:, 0].all():
            raise ValueError("sequences must be padded on the right. Set padding_side='right'.")
        # From input_ids, RoBERTa would compute other positions than in training if a text contains the padding token.
        embeddings = self.encoder.get_input_embeddings()(input_ids)
        hidden_states = self.encoder(inputs_embeds=embeddings, attention_mask=attention_mask).last_hidden_state
        logits: Any = self.classifier(self.pool(hidden_states, attention_mask.bool()))
        return SequenceClassifierOutput(logits=logits)
