"""What onnxsim's and onnxslim's options mean in netweld's terms."""

import re
from collections.abc import Iterable

from netweld.errors import InputError, UnsupportedError

_FOLDING = ("fold_constants", "fold_known_values")
_AFFINE = ("affine", "affine_chains", "fold_affine_into_normalization")
_FUSIONS = (
    *_AFFINE,
    "activations",
    "normalization",
    "padding",
    "transposes",
    "reshapes",
    "casts",
    "slices",
    "no_ops",
    "control_flow",
    "shape_arithmetic",
)

# A peer's name for a pass -> the rules, or whole families of rules, that do its work here.
PASSES: dict[str, tuple[str, ...]] = {
    # onnxsim
    "fuse_bn_into_conv": _AFFINE,
    "fuse_add_bias_into_conv": ("fold_affine_into_layer",),
    "fuse_mul_into_conv": ("affine",),
    "fuse_matmul_add_bias_into_gemm": ("fuse_matmul_add",),
    "fuse_pad_into_conv": ("fold_pad_into_conv",),
    "fuse_pad_into_pool": ("fold_pad_into_pool",),
    "fuse_transpose_into_gemm": ("fold_transpose_into_gemm",),
    "fuse_consecutive_concats": ("simplify_concat",),
    "fuse_consecutive_slices": ("merge_slices",),
    "fuse_consecutive_squeezes": ("merge_reshapes",),
    "fuse_consecutive_unsqueezes": ("merge_reshapes",),
    "fuse_consecutive_transposes": ("merge_transposes",),
    "fuse_concat_into_reshape": ("make_reshape_target_constant",),
    "eliminate_common_subexpression": ("merge_equal_nodes", "share_equal_shape_values"),
    "eliminate_deadend": ("remove_dead_nodes",),
    "eliminate_duplicate_initializer": ("merge_equal_constants",),
    "eliminate_identity": ("remove_identity",),
    "eliminate_if_with_const_cond": ("inline_decided_if",),
    "eliminate_nop_cast": ("remove_idle_cast",),
    "eliminate_nop_dropout": ("remove_dropout",),
    "eliminate_nop_pad": ("remove_idle_pad",),
    "eliminate_nop_reshape": ("remove_idle_reshape",),
    "eliminate_shape_gather": ("fold_known_values", "shape_arithmetic"),
    "eliminate_shape_op": ("fold_known_values", "shape_arithmetic"),
    "eliminate_unused_initializer": ("remove_dead_initializers",),
    # onnxslim
    "constant_folding": _FOLDING,
    "graph_fusion": _FUSIONS,
    "dead_node_elimination": ("dead_code", "no_ops"),
    "subexpression_elimination": ("merge_equal_nodes", "share_equal_shape_values"),
    "weight_tying": ("merge_equal_constants",),
    "EliminationConcat": ("simplify_concat",),
    "EliminationReshape": ("merge_reshapes",),
    "EliminationSlice": ("merge_slices",),
    "EliminationTranspose": ("merge_transposes",),
    "EliminationUnsqueeze": ("merge_reshapes",),
    "FusionConvAdd": ("fold_affine_into_layer",),
    "FusionConvBN": ("fold_affine_into_layer",),
    "FusionConvMul": ("affine",),
    "FusionGelu": ("fuse_gelu",),
    "FusionGemm": ("fuse_matmul_add",),
    "FusionPadConv": ("fold_pad_into_conv",),
}
ALL_BUT_FOLDING = ("graph_fusion", "subexpression_elimination", "weight_tying")

_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30}


def rules_to_skip(passes: Iterable[str]) -> tuple[str, ...]:
    """Each name is a peer's pass or one of netweld's rules."""
    from netweld.rewrite.registry import load_rules

    rules = load_rules(tflite=False)
    skipped: set[str] = set()
    for name in passes:
        meant = PASSES.get(name, (name,))
        found = {r.name for r in rules if r.name in meant or r.module.rpartition(".")[2] in meant}
        if not found:
            raise UnsupportedError(
                f"netweld has no counterpart of the pass {name!r} to skip; "
                "`netweld optimize --list-rules` shows what it has"
            )
        skipped |= found
    return tuple(sorted(skipped))


def byte_count(size: int | str) -> int:
    """A number of bytes, which may be written as 1.5KB."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([KMG]?)I?B?", str(size).strip().upper())
    if match is None:
        raise InputError(f"{size!r} is not a size such as 4096 or 1KB")
    return int(float(match[1]) * _UNITS[match[2]])


def opset_number(opset: int | str | None) -> int | None:
    if opset == "latest":
        import onnx

        return int(onnx.defs.onnx_opset_version())
    if opset is not None and not str(opset).isdecimal():
        raise InputError(f"{opset!r} is not an opset number")
    return None if opset is None else int(opset)


def split_check_inputs(entries: Iterable[str]) -> tuple[list[str], list[str]]:
    """`name:file.npy` and `name:1,3,224,224` entries, as `--input` flags and shape flags."""
    files, shapes = [], []
    for entry in entries:
        if entry.lower().endswith((".npy", ".npz", ".bin")):
            files.append("=".join(entry.rsplit(":", 1)))
        else:
            shapes.append(entry)
    return files, shapes


def refuse_output_types(outputs: Iterable[str]) -> None:
    for output in outputs:
        if re.search(r":(fp16|fp32|int32|bool)$", output):
            raise UnsupportedError(f"outputs={output!r}: netweld does not change an output's type")
