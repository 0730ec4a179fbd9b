"""The switches of Samsung ONE's circle2circle, and the rules that do their work here."""

from netweld.errors import UnsupportedError

_PASSES = {
    "fold_affine_into_tflite_layer": (
        "fuse_add_with_conv",
        "fuse_add_with_fully_connected",
        "fuse_add_with_tconv",
        "fuse_batchnorm_with_conv",
        "fuse_batchnorm_with_dwconv",
        "fuse_batchnorm_with_tconv",
        "fuse_mul_with_conv",
        "fuse_mul_with_fullyconnected",
    ),
    "fuse_tflite_activation": ("fuse_activation_function",),
    "remove_redundant_tflite_reshape": ("remove_redundant_reshape", "remove_unnecessary_reshape"),
    "remove_redundant_tflite_transpose": ("remove_redundant_transpose",),
    "share_tflite_buffers": ("remove_duplicate_const",),
}

_SWITCHES = {
    **{switch: (rule,) for rule, switches in _PASSES.items() for switch in switches},
    "O1": tuple(_PASSES),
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
    if (rules := _SWITCHES.get(switch.replace("-", "_"))) is not None:
        return rules
    if switch.startswith(_PASS_VERBS):
        accepted = ", ".join(f"--{name}" for name in sorted(_SWITCHES))
        raise UnsupportedError(
            f"netweld has no pass for circle2circle's --{switch}; it accepts {accepted}"
        )
    return None
