"""What onnxsim's and onnxslim's options mean in netweld's terms."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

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
    "eliminate_nop_flatten": ("remove_idle_reshape",),
    "eliminate_nop_expand": ("remove_idle_reshape", "remove_expand_before_broadcast"),
    "eliminate_nop_concat": ("simplify_concat",),
    "eliminate_nop_split": ("cancel_split_and_concat",),
    "eliminate_nop_transpose": ("merge_transposes",),
    "eliminate_nop_with_unit": ("remove_neutral_arithmetic",),
    "eliminate_consecutive_idempotent_ops": ("remove_repeated_op",),
    "eliminate_slice_after_shape": ("fold_known_values", "shape_arithmetic"),
    "fuse_consecutive_reduce_unsqueeze": ("fold_squeeze_into_reduction",),
    "fuse_consecutive_squeeze_unsqueeze": ("merge_reshapes",),
    "fuse_matmul_add_bias_into_gemm_batched": ("fuse_matmul_add",),
    "eliminate_sequence_at_construct": ("bypass_constructed_sequence",),
    "eliminate_reshape_family_on_constant": ("fold_constants",),
    "fuse_attention": ("attention",),
    "fuse_gqa": ("share_attention_heads",),
    "fuse_rope": ("fuse_rotary_embedding",),
    "fuse_rms_norm": ("fuse_rms_normalization",),
    "fuse_layer_norm": ("fuse_layer_normalization", "fuse_distributed_layer_normalization"),
    "fuse_consecutive_mul": ("merge_affine_chain",),
    "fuse_consecutive_reshapes": ("merge_reshapes",),
    "fuse_reshape_family": ("merge_reshapes",),
    "fuse_preceding_mul_into_conv": ("fold_affine_before_layer",),
    "fuse_split_gather_concat": ("cancel_split_and_concat",),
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
    "EliminationReshapeAs": ("remove_idle_reshape",),
    "EliminationTransposeViewTranspose": ("merge_transposes",),
    "EliminationTransposeAsReshape": ("merge_reshapes",),
    "FusionConcatReshape": ("make_reshape_target_constant",),
    "FusionConvTransposeAdd": ("fold_affine_into_layer",),
    "FusionConvTransposeBN": ("fold_affine_into_layer",),
    "FusionConvTransposeMul": ("affine",),
    "FusionGemmAdd": ("fold_affine_into_layer",),
    "FusionGemmMul": ("affine",),
    "FusionReduce": ("fold_squeeze_into_reduction",),
}
ALL_BUT_FOLDING = ("graph_fusion", "subexpression_elimination", "weight_tying")

_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


def rules_to_skip(passes: Iterable[str]) -> tuple[str, ...]:
    """Each name is a peer's pass or one of netweld's rules."""
    from netweld.rewrite.engine.registry import load_rules

    rules = load_rules(tflite=False)
    skipped: set[str] = set()
    for name in passes:
        if name in _idle_passes():
            continue
        meant = PASSES.get(name, (name,))
        found = {r.name for r in rules if r.name in meant or r.module.rpartition(".")[2] in meant}
        if not found:
            raise UnsupportedError(
                f"netweld has no counterpart of the pass {name!r} to skip; "
                "`netweld optimize --list-rules` shows what it has"
            )
        skipped |= found
    return tuple(sorted(skipped))


@cache
def _idle_passes() -> list[str]:
    return Path(__file__).with_name("idle_passes.txt").read_text().partition("\n\n")[2].split()


def tolerances(relative: float | None, absolute: float | None) -> tuple[float, float] | None:
    """Where only one is given, the other is onnxsim's default."""
    if relative is None and absolute is None:
        return None
    return 1e-4 if relative is None else relative, 1e-5 if absolute is None else absolute


def byte_count(size: int | str) -> int:
    """A number of bytes, which may be written as 1.5KB."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([KMGT]?)I?B?", str(size).strip().upper())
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


def split_check_inputs(entries: Iterable[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """`name:file.npy` entries as pairs, and `name:1,3,224,224` entries as they are."""
    files, shapes = [], []
    for entry in entries:
        # Both a name and a path, after its drive, may have a colon.
        if found := re.fullmatch(
            r"(?:(.+?):)??((?:(?<=:)[A-Za-z]:[\\/])?[^:]*\.(?:npy|npz|bin))", entry
        ):
            files.append((found[1] or "", found[2]))
        else:
            shapes.append(entry)
    return files, shapes
