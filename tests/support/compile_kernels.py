"""Compile each Triton kernel without a GPU. Print its architecture, name, shared bytes and matrix instructions."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from foldwise.neural.kernels import adamw, add_norm, disentangled_attention, linear, rotary

CONSTANTS = {"H": 16, "D": 64, "B": 64, "DROPOUT": 0.1, "SPLITS": 4, "P": 0.1, "PRE_NORM": False, "WIDTH": 768}
CONSTANTS |= {"ROWS": 2, "COLUMNS": 1024, "BETA1": 0.9, "BETA2": 0.999, "EPS": 1e-6, "BLOCK": 2048}
HALF_TENSORS = """branch output standardized grad_output grad_branch matrix half_weights inputs outputs projected scores
grad_projected grad_scores"""
ARGUMENT_TYPES = {
    **dict.fromkeys(["tiles", "seed"], "*i32"),
    **dict.fromkeys(["token_count", "tile_count", "row_count", "half_block_count", "width", "max_length"], "i32"),
    **dict.fromkeys(["scale", "eps", "lr_factor", "max_grad_norm", "sign"], "fp32"),
    **dict.fromkeys(CONSTANTS, "constexpr"),
    "relative_rows": "*i64",
}


def compile_kernel(kernel, capability):
    types = ARGUMENT_TYPES | dict.fromkeys(HALF_TENSORS.split(), "*bf16" if capability >= 80 else "*fp16")
    signature = {name: types.get(name, "*fp32") for name in kernel.arg_names}
    constants = {name: CONSTANTS[name] for name in signature if name in CONSTANTS}
    aligned = [name for name, kind in signature.items() if kind.startswith("*") or name == "max_length"]
    alignment = {(kernel.arg_names.index(name),): [["tt.divisibility", 16]] for name in aligned}
    source = ASTSource(kernel, signature, constants, alignment)
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options={"num_stages": 2})


if __name__ == "__main__":
    for capability in (75, 80, 90):
        for module in [adamw, add_norm, linear, rotary, *([disentangled_attention] if capability >= 80 else [])]:
            for name, kernel in vars(module).items():
                if name.endswith("_kernel"):
                    compiled = compile_kernel(kernel, capability)
                    print(capability, name, compiled.metadata.shared, compiled.asm["ptx"].count("mma."))
