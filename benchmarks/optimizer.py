"""Nodes left and CPU time of netweld, onnxsim and onnxslim on the zoo, then growth with size."""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.cases import read_index


def open_netweld():
    import netweld.pipeline.optimize

    return lambda source, target: netweld.optimize(source).save(target)


def open_onnxsim():
    import onnxsim

    return lambda source, target: onnx.save(onnxsim.simplify(onnx.load(source))[0], target)


def open_onnxslim():
    import onnxslim

    return lambda source, target: onnx.save(onnxslim.slim(onnx.load(source)), target)


TOOLS = {"netweld": open_netweld, "onnxsim": open_onnxsim, "onnxslim": open_onnxslim}


def count_nodes(graph):
    """Subgraph nodes count, Constant nodes do not."""
    inner = (a.g for node in graph.node for a in node.attribute if a.HasField("g"))
    return sum(node.op_type != "Constant" for node in graph.node) + sum(map(count_nodes, inner))


def measure(tool, source):
    """Nodes, bytes and CPU seconds, from file to file, with checks off and imports left out."""
    optimize = TOOLS[tool]()
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "out.onnx")
        started = time.process_time()
        optimize(str(source), str(target))
        seconds = time.process_time() - started
        return count_nodes(onnx.load(target).graph), target.stat().st_size, seconds


def race(zoo, models, tools):
    totals = dict.fromkeys(tools, 0.0)
    spawning = multiprocessing.get_context("spawn")
    workers = {tool: ProcessPoolExecutor(1, spawning) for tool in tools}
    print(f"{'nodes, size, CPU time':28}", *(f"{tool:>22}" for tool in tools))
    for name in models:
        source, cells = zoo / f"{name}.onnx", []
        for tool, worker in workers.items():
            nodes, size, seconds = worker.submit(measure, tool, source).result()
            totals[tool] += seconds
            cells.append(f"{nodes:7} {size / source.stat().st_size:6.1%} {seconds:5.1f} s")
        print(f"{name:28}", *cells, flush=True)
    print(f"{'total':28}", *(f"{seconds:20.1f} s" for seconds in totals.values()))
    for worker in workers.values():
        worker.shutdown()


def chain(length):
    """A dynamic model of this many nodes, all on one path, of which most can be rewritten."""
    rng, nodes = np.random.default_rng(0), []
    constants = {"first": np.array([0]), "tail": np.array([2, 4]), "flat": np.array([0, 8])}
    for n in range(length // 10):
        constants |= {f"w{n}": rng.random((8, 8), "f"), f"s{n}": rng.random(8, "f") + 1}
        steps = [
            ("MatMul", f"x{n} w{n}", f"a{n}"),
            ("Mul", f"a{n} s{n}", f"b{n}"),
            ("Add", f"b{n} s{n}", f"c{n}"),
            ("Shape", f"c{n}", f"d{n}"),
            ("Gather", f"d{n} first", f"e{n}"),
            ("Concat", f"e{n} tail", f"f{n}"),
            ("Reshape", f"c{n} f{n}", f"g{n}"),
            ("Softmax", f"g{n}", f"h{n}"),
            ("Identity", f"h{n}", f"i{n}"),
            ("Reshape", f"i{n} flat", f"x{n + 1}"),
        ]
        for op, reads, result in steps:
            axis = 0 if op == "Concat" else None
            nodes.append(helper.make_node(op, reads.split(), [result], axis=axis))
    ends = [
        [helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, ["batch", 8])]
        for n in (0, length // 10)
    ]
    weights = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "chain", *ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def growth(lengths):
    from netweld import formats, shapes

    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "chain.onnx")
        for length in lengths:
            onnx.save(chain(length), source)
            *_, optimizing = measure("netweld", source)
            model, started = formats.load(source), time.process_time()
            shapes.infer(model)
            inferring = time.process_time() - started
            print(f"{length:,} nodes: optimize {optimizing:.1f} s, shapes {inferring:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("--models", nargs="*")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--lengths", nargs="*", type=int, default=[5_000, 50_000])
    options = parser.parse_args()
    models = read_index(options.zoo) if options.models is None else options.models
    race(options.zoo, models, options.tools)
    growth(options.lengths)


if __name__ == "__main__":
    main()
