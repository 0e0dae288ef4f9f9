"""A graph rewrite that computes int8 dense layers as 1x1 convolutions, for CPUs with AVX2 but without AVX-512.

There, OpenVINO's int8 matrix product repacks its weights in every call, and is no faster than fp32. Its convolution
packs them once. The tokens of a batch become the width of one image, and the hidden size becomes its channels.
"""

import numpy as np
import openvino
from openvino import Node, Output
from openvino import opset13 as ops
from openvino.utils.node_factory import NodeFactory

# With constants as their other inputs, these give the same result in either layout.
ELEMENTWISE_TYPES = {"Add", "Multiply", "FakeQuantize", "Gelu", "Relu"}
TO_IMAGE_ORDER = [0, 3, 1, 2]
# Axes 0 and 2 of an image have size 1. Swapping them as well selects a transposition kernel that is five times as fast.
TO_TOKENS_ORDER = [2, 0, 3, 1]


def is_convolution_faster() -> bool:
    extensions = np.show_config("dicts")["SIMD Extensions"]
    names = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    return bool(names & {"AVX2", "X86_V3"}) and not names & {"AVX512F", "X86_V4"}


def convert_dense_layers(model: openvino.Model) -> None:
    """Rewrite each int8 dense layer of `model` in place. The activation between two such layers keeps their layout."""
    # By the node that it equals: an image, and a tensor with the original texts x tokens dimensions.
    images: dict[Node, tuple[Node, Output]] = {}
    replacements = []
    for node in model.get_ordered_ops():
        is_dense = _is_int8_dense_layer(node)
        if not (is_dense or (_is_elementwise(node) and _get_input(node, 0) in images)):
            continue
        source = node.input_value(0)
        if source.get_node() not in images:
            flattened = ops.reshape(source, [1, 1, -1, _get_input(node, 1).shape[0]], False)
            images[source.get_node()] = (ops.transpose(flattened, TO_IMAGE_ORDER), source)
        image, source = images[source.get_node()]
        image = _build_convolution(node, image) if is_dense else _build_elementwise(node, image)
        images[node] = (image, source)
        width = node.get_output_partial_shape(0)[2].get_length()
        shape = ops.concat([ops.gather(ops.shape_of(source), [0, 1], 0), np.array([width])], 0)
        replacements.append((node, ops.reshape(ops.transpose(image, TO_TOKENS_ORDER), shape, False)))
    # A replacement that only converted nodes read is unreachable afterwards, and is not computed.
    for node, replacement in replacements:
        node.output(0).replace(replacement.output(0))
    model.validate_nodes_and_infer_types()


def _get_input(node: Node, index: int) -> Node:
    return node.input_value(index).get_node()


def _is_elementwise(node: Node) -> bool:
    """Return whether `node` combines each element of its first input with scalar or per-channel constants."""
    return node.get_type_name() in ELEMENTWISE_TYPES and all(
        value.get_node().get_type_name() == "Constant" and np.prod(list(value.shape)[:-1]) == 1
        for value in node.input_values()[1:]
    )


def _is_int8_dense_layer(node: Node) -> bool:
    """Match NNCF's output: quantized texts x tokens x inputs, times int8 inputs x outputs with a scale per output."""
    if node.get_type_name() != "MatMul" or any(node.get_attributes().values()):
        return False
    activations = _get_input(node, 0)
    weights = _get_input(node, 1)
    return (
        activations.get_type_name() == "FakeQuantize"
        and len(activations.get_output_partial_shape(0)) == 3
        and weights.get_type_name() == "Multiply"
        and _is_elementwise(weights)
        and _get_input(weights, 0).get_type_name() == "Convert"
        and _get_input(_get_input(weights, 0), 0).get_type_name() == "Constant"
        and len(weights.shape) == 2
    )


def _build_convolution(dense_layer: Node, image: Node) -> Node:
    weights = _get_input(dense_layer, 1)
    integers = np.ascontiguousarray(_get_input(_get_input(weights, 0), 0).get_data().T)[:, :, None, None]
    scales = _get_input(weights, 1).get_data().reshape(-1, 1, 1, 1)
    kernel = ops.multiply(ops.convert(ops.constant(integers), np.float32), ops.constant(scales))
    return ops.convolution(image, kernel, strides=[1, 1], pads_begin=[0, 0], pads_end=[0, 0], dilations=[1, 1])


def _build_elementwise(node: Node, image: Node) -> Node:
    constants = [ops.constant(value.get_node().get_data().reshape(1, -1, 1, 1)) for value in node.input_values()[1:]]
    return NodeFactory("opset13").create(node.get_type_name(), [image, *constants], node.get_attributes())
