"""The model's interface."""

from onnx import helper

from tests.cases.building import BN, blocked, build, trap


@trap
def initializer_input_ir3(r):
    """Adds folded weights without listing them as inputs; IR 3 requires that."""
    return build(
        "(float[1,3,5,5] x, float[4,3,3,3] w, float[4] s, float[4] o, float[4] m, float[4] v) "
        "=> (float[#4] y)",
        f"t = Conv(x, w); y = {BN}(t, s, o, m, v)",
        opset=8,
        ir=3,
        w=r(4, 3, 3, 3),
        **r.bn(4),
    ), r.xs((1, 3, 5, 5))


@trap
def initializer_input_overridable(r):
    """Freezes an initializer that is also an input; from IR 4 the caller may replace it."""
    model = build(
        "(float[1,3,5,5] x, float[1,4,1,1] gain) => (float[#4] y)",
        "t = Conv(x, w); y = Mul(t, gain)",
        w=r(4, 3, 3, 3),
        gain=r(1, 4, 1, 1),
    )
    return model, [{"x": r(1, 3, 5, 5)}, {"x": r(1, 3, 5, 5), "gain": r(1, 4, 1, 1)}]


@trap
def identity_feeds_outputs(r):
    """Removes Identities in front of outputs and loses names; all four names must remain."""
    return build(
        "(float[N] x) => (float[N] y, float[N] y2, float[N] echo, float[2] fixed)",
        "t = Relu(x); y = Identity(t); y2 = Identity(t); echo = Identity(x); fixed = Identity(k)",
        k=r(2),
    ), r.xs((2,), (5,))


@trap
def twin_outputs(r):
    """Merges two equal nodes that are both graph outputs; both names must remain."""
    return build("(float[4] x) => (float[4] y, float[4] y2)", "y = Tanh(x); y2 = Tanh(x)"), r.xs(
        (4,)
    )


@trap
def input_unused_after_folding(r):
    """Deletes an input once its Shape is folded; callers still feed it."""
    return build(
        "(float[6] x, float[2,3] z) => (float[#2] y)", "s = Shape(z); y = Reshape(x, s)"
    ), r.xzs(((6,), (2, 3)))


@trap(external=True)
def external_data_moves(r):
    """Leaves untouched weights pointing at the old data file; the saved result must stand alone."""
    return blocked(
        r,
        f"u = {BN}(t, s, o, m, v); p = Relu(u); y = Conv(p, w2)",
        w2=r(16, 16, 3, 3) / 12,
        **r.bn(16),
    )


def notes_survive(m):
    props = {p.key: p.value for p in m.metadata_props}
    return (
        props.get("labels"),
        m.doc_string,
        m.model_version,
        m.graph.input[0].doc_string,
        m.graph.output[0].doc_string,
        m.graph.output[0].type.tensor_type.shape.dim[0].dim_param,
    ) == ("cat,dog", "about", 7, "pixels", "scores", "batch")


@trap(keeps=notes_survive)
def metadata_survives(r):
    """Rebuilds the model and drops metadata, doc strings or dim names; all must survive."""
    model = build("(float[batch,3] x) => (float[batch,3] y)", "t = Identity(x); y = Relu(t)")
    helper.set_model_props(model, {"labels": "cat,dog"})
    model.doc_string, model.model_version = "about", 7
    model.graph.input[0].doc_string, model.graph.output[0].doc_string = "pixels", "scores"
    return model, r.xs((1, 3), (4, 3))
