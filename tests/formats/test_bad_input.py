"""Bad input exits 1 with its cause, leaves the output alone, and is a NetweldError."""

import errno
import io
import os
import pickle
import re
import resource
import signal
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import helper

import netweld
from netweld import NetweldError, formats, limits
from tests.cases.building import Data, build
from tests.cases.flatbuffer_models import Net

r = Data("bad input")
CASES = {}


def conv(attributes="", **options):
    signature = "(float[1,8,5,5] x) => (float[#4] y)"
    return build(signature, f"y = Conv {attributes} (x, w)", w=r(8, 8, 3, 3), **options)


def chain(body, **options):
    return build("(float[2] x) => (float[2] y)", body, **options)


def external(location, **entries):
    model = conv()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


def refused(cause):
    """Registers a function of the model's folder that gives the file's content."""

    def register(make):
        CASES[make.__name__] = (make, cause)

    return register


for name, content, cause in [
    ("empty", b"", "empty"),
    ("truncated", conv().SerializeToString()[:700], "truncated"),
    ("truncated_after_the_graph", conv().SerializeToString()[:-6], "truncated"),
    ("lfs", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS"),
    ("html", b"\n\n<!DOCTYPE html><html><body>model</body></html>", "HTML"),
    ("pickled_checkpoint", pickle.dumps({"weight": [1.0]}, protocol=2), "PyTorch"),
    ("text", b"Entry not found", "not an ONNX"),
    ("cycle", chain("a = Add(x, b); b = Neg(a); y = Abs(b)"), "cycle through (Add|Neg)"),
    ("undefined", chain("y = Add(x, ghost)"), "'ghost', which nothing defines"),
    ("written_twice", chain("y = Neg(x); y = Abs(x)"), "already defined"),
    ("no_producer", chain("t = Neg(x)"), "nothing computes the output 'y'"),
    ("zero_stride", conv("<strides=[1,0]>"), r"Conv node 'y' has strides \[1, 0\]"),
    ("zero_group", conv("<group=0>"), "group"),
    ("negative_pads", conv("<pads=[0,0,-1,0]>"), "pads"),
    ("huge_pads", conv("<pads=[0,0,99999999999,0]>"), "limit"),
    ("attribute_type", conv("<strides=1.5>"), "'strides' to be of type INTS"),
    ("attribute_of_another_opset", chain("y = Squeeze <axes=[0]> (x)"), "'axes'"),
    ("missing_attribute", chain("y = Cast(x)"), "lacks the attribute 'to'"),
    ("missing_input", chain("y = Add(x)"), "cannot have 1 inputs"),
    ("old_opset", chain("y = Add(x, x)", opset=6), "opset 7 and later"),
    ("future_opset", chain("y = Neg(x)", opset=999), "opset 999"),
    ("missing_data", external("gone.bin"), "'gone.bin' of tensor 'w' is missing"),
    ("data_above", external("../secret.bin"), "outside the model's folder"),
    ("data_above_on_windows", external("..\\secret.bin"), "outside the model's folder"),
]:
    CASES[name] = (lambda folder, content=content: content, cause)


def flatbuffer(dialect, change=lambda net, conv: None):
    net = Net(dialect)
    y = net.conv(net.input(1, 5, 5, 8), net.weights(8, 3, 3, 8), net.weights(8))
    z = net.op("RELU", y)
    change(net, net.graph.operators[0])
    return net.finish(z)


def cut_weights(net, conv):
    net.model.buffers[1].data = net.model.buffers[1].data[:100]


for dialect in ("tflite", "circle"):
    for name, content, cause in [
        ("empty", b"", "empty"),
        ("lfs", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("html", b"<html><body>model</body></html>", "HTML"),
        ("stub", flatbuffer(dialect)[:6], "truncated"),
        ("truncated", flatbuffer(dialect)[:700], "truncated"),
        ("cycle", flatbuffer(dialect, lambda _, op: op.inputs.__setitem__(0, 4)), "cycle"),
        ("index", flatbuffer(dialect, lambda _, op: op.inputs.append(99)), "tensor 99"),
        ("short_weights", flatbuffer(dialect, cut_weights), "'t1'.* needs 2304 bytes"),
        (
            "zero_stride",
            flatbuffer(dialect, lambda _, op: setattr(op.builtinOptions, "strideW", 0)),
            "CONV_2D.*stride",
        ),
    ]:
        CASES[f"{name}.{dialect}"] = (lambda folder, content=content: content, cause)


@refused("PyTorch checkpoint")
def zipped_checkpoint(folder):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as checkpoint:
        checkpoint.writestr("model/data.pkl", pickle.dumps({}))
    return archive.getvalue()


@refused("'w' is shorter than its shape")
def short_weights(folder):
    model = conv()
    model.graph.initializer[0].raw_data = bytes(100)
    return model


@refused("'w' is shorter than its shape")
def weights_without_data(folder):
    model = conv()
    model.graph.initializer[0].ClearField("raw_data")
    return model


@refused("shorter than its shape")
def short_external_data(folder):
    (folder / "w.bin").write_bytes(bytes(2304))
    return external("w.bin", offset=4)


@refused("Git LFS")
def external_data_is_a_pointer(folder):
    (folder / "w.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    return external("w.bin")


@refused("outside the model's folder")
def data_by_absolute_path(folder):
    return external(folder.parent / "secret.bin")


@refused("link that leads outside")
def data_behind_a_link(folder):
    (folder / "w.bin").symlink_to(folder.parent / "secret.bin")
    return external("w.bin")


@refused("DepthToSpace node 'y' has mode .* not UTF-8")
def damaged_attribute(folder):
    model = chain('y = DepthToSpace <mode="DCR", blocksize=2> (x)')
    model.graph.node[0].attribute[0].s = b"\xffCR"
    return model


@refused("size limit")
def huge_tensor(folder):
    model = conv()
    model.graph.initializer[0].dims[0] = 2**40
    return model


@refused("rank 40")
def huge_rank(folder):
    model = conv()
    model.graph.initializer[0].dims.extend([1] * 36)
    return model


def nested_ifs(depth):
    model = build("(float[2] x, bool c) => (float[2] y0)", "")
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[f"y{level}"])
        for name in ("else_branch", "then_branch"):
            graph = node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            graph.output.add(name=f"y{level + 1}")
            if name == "else_branch" or level == depth - 1:
                graph.node.add(op_type="Neg", input=["x"], output=[f"y{level + 1}"])
    return model


CASES["deep_nesting"] = (lambda folder: nested_ifs(limits.MAX_NESTING + 1), "nesting")
CASES["nesting_past_protobuf"] = (lambda folder: nested_ifs(60), "nesting")


def calls(bodies):
    functions = " ".join(
        f'<domain: "f", opset_import: ["": 17, "f": 1]> F{n} (a) => (b) {{ {body} }}'
        for n, body in enumerate(bodies)
    )
    return chain("y = f.F0(x)", domains=', "f": 1', functions=functions)


@refused("calls itself")
def recursive_function(folder):
    return calls(["b = f.F1(a)", "b = f.F0(a)"])


@refused("more nodes than the limit")
def functions_that_multiply(folder):
    return calls([*(f"t = f.F{n}(a) b = f.F{n}(t)" for n in range(1, 22)), "b = Neg(a)"])


@pytest.mark.parametrize("case", CASES)
def test_refusal(case, tmp_path, cli):
    make, cause = CASES[case]
    folder = tmp_path / "models"
    folder.mkdir()
    (tmp_path / "secret.bin").write_bytes(bytes(2304))
    content = make(folder)
    source = folder / f"in{Path(case).suffix or '.onnx'}"
    source.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    messages = set()
    for function in (netweld.optimize, netweld.infer_shapes, netweld.compile):
        with pytest.raises(NetweldError) as refusal:
            function(source)
        messages.add(str(refusal.value))
    (message,) = messages
    assert message.startswith(f"{source}: ")
    assert re.search(cause, message.removeprefix(str(source)))

    model, arrays = tmp_path / "out.onnx", tmp_path / "out.npz"
    for command, output in [("optimize", model), ("shapes", model), ("run", arrays)]:
        output.write_bytes(b"earlier")
        flags = [] if command == "optimize" else ["-o"]
        assert cli(command, source, *flags, output) == (1, "", f"error: {message}\n")
        assert output.read_bytes() == b"earlier"
    assert cli("export", source, tmp_path / "library") == (1, "", f"error: {message}\n")
    assert not (tmp_path / "library").exists()


def test_nesting_at_the_limit_is_accepted():
    assert netweld.optimize(nested_ifs(limits.MAX_NESTING)).to_proto().graph.node


def test_too_many_nodes():
    model = chain("y = Neg(x)")
    node = onnx.GraphProto(node=[helper.make_node("Neg", ["x"], ["y"])]).SerializeToString()
    model.graph.MergeFromString(node * limits.MAX_NODES)
    with pytest.raises(NetweldError, match="more nodes than the limit"):
        formats.load(model)


def test_too_many_tflite_ops(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 1)
    with pytest.raises(NetweldError, match="more nodes than the limit"):
        formats.load(flatbuffer("tflite"))


@pytest.mark.parametrize(
    ("source", "cause"),
    [("gone.onnx", "No such file"), (".", "folder"), (3, "not int"), (external("w"), "its path")],
    ids=["missing", "folder", "number", "external data in memory"],
)
def test_no_model_at_all(source, cause):
    with pytest.raises(NetweldError, match=cause):
        netweld.optimize(source)


def test_an_unknown_suffix(tmp_path):
    with pytest.raises(NetweldError, match=r"'\.pt'"):
        netweld.optimize(conv()).save(tmp_path / "out.pt")


@contextmanager
def disk_that_fills():
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, limit[1]))
    try:
        with mock.patch.object(
            sys, "dont_write_bytecode", True
        ):  # an import would leave a cut file
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize(
    "command",
    [
        "optimize in.onnx out.onnx --no-check",
        "optimize in.onnx out.onnx --no-check --save-as-external-data",
        "optimize in.onnx in.onnx --no-check",
        "optimize in.tflite out.tflite --no-check",
        "shapes in.onnx -o out.onnx",
        "run in.onnx --input x=x.npy -o out.npz",
        "export in.onnx .",
        "export in.onnx new/folder",
    ],
)
def test_a_disk_that_fills_while_writing(command, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(conv(), "in.onnx")
    Path("in.tflite").write_bytes(flatbuffer("tflite"))
    np.save("x.npy", r(1, 8, 5, 5))
    for name in ("out.onnx", "out.onnx.data", "out.tflite", "out.npz"):
        Path(name).write_bytes(b"earlier")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with disk_that_fills():
        run = cli(*command.split())
    assert run.code == 1
    assert re.fullmatch(r"error: cannot write \S+: File too large\n", run.err)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_full_disk_in_the_library(tmp_path):
    result = netweld.optimize(conv())
    with disk_that_fills(), pytest.raises(NetweldError, match="cannot write"):
        result.save(tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["</script>", 'a"b', "[red]", "[/]", "../x", "%0 {\\", "file"])
def test_odd_names_stay_text(name, tmp_path, cli, monkeypatch):
    model, work = conv(), tmp_path / "work"
    model.graph.node[0].name = model.graph.node[0].output[0] = model.graph.output[0].name = name
    work.mkdir()
    monkeypatch.chdir(work)
    onnx.save(model, "in.onnx")
    np.save("x.npy", r(1, 8, 5, 5))
    assert name in cli("shapes", "in.onnx").out
    assert name in cli("run", "in.onnx", "--input", "x=x.npy", "-o", "out.npz").out
    assert np.load("out.npz")["..%2Fx" if name == "../x" else name].shape == (1, 8, 3, 3)
    assert list(tmp_path.iterdir()) == [work]


def test_the_old_data_file_returns_if_the_model_cannot_be_replaced(tmp_path, cli, monkeypatch):
    onnx.save(conv(), tmp_path / "in.onnx")
    (tmp_path / "out.onnx.data").write_bytes(b"earlier")

    def full(path, target):
        if target.name == "out.onnx":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return path.replace(target)

    monkeypatch.setattr("netweld.process.handles.replace", full)
    flags = ["--no-check", "--save-as-external-data"]
    run = cli("optimize", tmp_path / "in.onnx", tmp_path / "out.onnx", *flags)
    assert run.code == 1
    assert "No space left" in run.err
    assert (tmp_path / "out.onnx.data").read_bytes() == b"earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.onnx", "out.onnx.data"]
