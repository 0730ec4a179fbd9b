"""The switches of Samsung ONE's circle2circle, and the rules that do their work here."""

from netweld.errors import UnsupportedError

CIRCLE_ONLY = ("fuse_circle_instance_norm", "fuse_circle_rms_norm")
"""The rules that make ops which a TFLite file cannot hold."""

_ALWAYS = {
    "cancel_tflite_transposes_around_elementwise": "forward_transpose_op",
    "drop_tflite_pad_value": "substitute_padv2_to_pad",
    "drop_tflite_split_sizes": "substitute_splitv_to_split",
    "fold_affine_into_tflite_layer": """
        fuse_add_with_conv fuse_add_with_fully_connected fuse_add_with_tconv
        fuse_batchnorm_with_conv fuse_batchnorm_with_dwconv fuse_batchnorm_with_tconv
        fuse_mul_with_conv fuse_mul_with_fullyconnected""",
    "fold_known_tflite_values": "fold_shape",
    "fold_tflite_constants": """
        fold_cast fold_dwconv fold_fully_connected fold_gather fold_mul fold_reshape
        fold_sparse_to_dense fold_squeeze""",
    "fold_tflite_slice_into_transposed_conv": "fuse_slice_with_tconv",
    "fold_tflite_transpose_into_reduction": "fuse_transpose_with_mean",
    "fuse_circle_instance_norm": "fuse_instnorm",
    "fuse_circle_rms_norm": "fuse_rmsnorm",
    "fuse_tflite_activation": "fuse_activation_function",
    "fuse_tflite_clamps": "transform_min_max_to_relu6 transform_min_relu_to_relu6",
    "fuse_tflite_gelu": "fuse_gelu",
    "fuse_tflite_gelu_between_layers": "replace_with_fc_gelu_fc",
    "fuse_tflite_prelu": "fuse_prelu",
    "merge_equal_tflite_ops": "common_subexpression_elimination",
    "merge_tflite_reductions": "fuse_mean_with_mean",
    "merge_tflite_sibling_layers": "fuse_horizontal_fc_layers",
    "move_tflite_reshape_past_elementwise": "forward_reshape_to_unaryop",
    "remove_idle_tflite_op": """
        remove_unnecessary_cast remove_unnecessary_slice remove_unnecessary_split""",
    "remove_neutral_tflite_arithmetic": """
        remove_unnecessary_add remove_unnecessary_div remove_unnecessary_mul""",
    "remove_redundant_tflite_reshape": """
        remove_redundant_reshape remove_unnecessary_reshape remove_unnecessary_strided_slice""",
    "remove_redundant_tflite_transpose": "remove_redundant_transpose",
    "share_tflite_buffers": "remove_duplicate_const",
}
_ON_REQUEST = {
    "fold_tflite_densify": "fold_densify",
    "fold_tflite_dequantize": "fold_dequantize",
    **{
        f"write_tflite_{op}_as_reshape": f"substitute_{op}_to_reshape"
        for op in ("pack", "squeeze", "strided_slice", "transpose")
    },
}

SWITCHES = {
    **{name: (rule,) for rule, names in (_ALWAYS | _ON_REQUEST).items() for name in names.split()},
    "O1": tuple(_ALWAYS),
    "generate_profile_data": (),  # origins are always written
}

_PASS_VERBS = (
    "canonicalize",
    "change_outputs",
    "common_subexpression_",
    "convert_",
    "decompose_",
    "disable_validation",
    "dynamic_batch_",
    "exp_",
    "expand_",
    "fold_",
    "forward_",
    "fuse_",
    "make_",
    "mute_warnings",
    "nchw_to_",
    "remove_",
    "replace_",
    "resolve_",
    "shuffle_",
    "sparsify_",
    "substitute_",
    "transform_",
    "unroll_",
)
"""How its other switches begin. Each release adds some, so they are known by kind."""


def rules_for_flag(flag: str) -> tuple[str, ...] | None:
    """The rules behind a circle2circle switch; None if the flag is not one of its switches."""
    switch = flag.lstrip("-").partition("=")[0]
    if (rules := SWITCHES.get(switch.replace("-", "_"))) is not None:
        return rules
    if switch.startswith(_PASS_VERBS):
        accepted = ", ".join(f"--{name}" for name in sorted(SWITCHES))
        raise UnsupportedError(
            f"netweld has no pass for circle2circle's --{switch}; it accepts {accepted}"
        )
    return None
