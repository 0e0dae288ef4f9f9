"""Deployment of a single model: ONNX export, int8 quantization, and CPU inference in OpenVINO."""

import sys

# OpenVINO and NNCF send telemetry on import. If this package cannot be imported, they use a stub that sends none.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
