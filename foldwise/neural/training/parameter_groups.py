"""AdamW's parameter groups: the learning rate and the weight decay of each parameter."""

from typing import Any

from torch import nn

from foldwise.config.training import OptimizerConfig
from foldwise.neural.modeling.trainable import TrainableModel

ADAM_BETAS = (0.9, 0.999)
ADAM_EPS = 1e-6


def get_dense_matrices(model: nn.Module) -> list[nn.Parameter]:
    tables = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
    return [parameter for parameter in model.parameters() if parameter.ndim > 1 and parameter not in tables]


def build_parameter_groups(model: TrainableModel, config: OptimizerConfig) -> list[dict[str, Any]]:
    """Group the trainable parameters. Only the matrices of dense layers have weight decay."""
    learning_rates = model.encoder.get_learning_rates(config)
    matrices = set(get_dense_matrices(model))
    head_lr = config.head_lr if model.is_head_untrained else config.lr
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in model.parameters():
        if parameter.requires_grad:
            decay = config.weight_decay if parameter in matrices else 0.0
            groups.setdefault((learning_rates.get(parameter, head_lr), decay), []).append(parameter)
    return [{"params": parameters, "lr": lr, "weight_decay": decay} for (lr, decay), parameters in groups.items()]
