"""Continue a text, with DistilGPT2 from the Hugging Face hub.

    pip install huggingface_hub safetensors "tokenizers>=1"
    python examples/generate_text.py "The best way to learn a language is"

`generate` drives any decoder whose cache goes in as `past...` and comes out as `present...`. This
model is published as weights alone, so `gpt2` wraps them in an ONNX graph. Where a repository has
an .onnx file, pass the result of `hf_hub_download` straight to `netweld.compile`.
"""

import argparse
from itertools import islice, takewhile

import numpy as np
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import netweld

REPOSITORY = "distilbert/distilgpt2"
LAYERS, HEADS, HEAD_SIZE, POSITIONS = 6, 12, 64, 1024


def gpt2(weights):
    nodes, describe = [], helper.make_tensor_value_info
    inputs = [describe(name, TensorProto.INT64, [1, "new"]) for name in ("tokens", "positions")]
    outputs = [describe("logits", TensorProto.FLOAT, None)]

    def op(op_type, *operands, results=None, **attributes):
        results = results or [f"{op_type}{len(nodes)}"]
        nodes.append(helper.make_node(op_type, operands, results, **attributes))
        return results[0]

    def linear(x, name):
        return op("Add", op("MatMul", x, f"{name}.weight"), f"{name}.bias")

    def norm(x, name):
        return op("LayerNormalization", x, f"{name}.weight", f"{name}.bias")

    x = op("Add", op("Gather", "wte.weight", "tokens"), op("Gather", "wpe.weight", "positions"))
    for layer in (f"h.{n}" for n in range(LAYERS)):
        qkv = [f"{layer}.{part}" for part in "qkv"]
        past, present = ([f"{when}.{part}" for part in qkv[1:]] for when in ("past", "present"))
        inputs += [describe(name, TensorProto.FLOAT, [1, HEADS, "old", HEAD_SIZE]) for name in past]
        outputs += [describe(name, TensorProto.FLOAT, None) for name in present]
        y = linear(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
        op("Split", y, results=qkv, axis=2, num_outputs=3)
        options = {"is_causal": 1, "q_num_heads": HEADS, "kv_num_heads": HEADS}
        y = op("Attention", *qkv, "", *past, results=[f"{layer}.y", *present], **options)
        x = op("Add", x, linear(y, f"{layer}.attn.c_proj"))
        y = op("Gelu", linear(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc"), approximate="tanh")
        x = op("Add", x, linear(y, f"{layer}.mlp.c_proj"))
    last = op("Gather", norm(x, "ln_f"), op("Constant", value_int=-1), axis=1)
    op("Gemm", last, "wte.weight", results=["logits"], transB=1)

    read = {name for node in nodes for name in node.input}
    constants = [numpy_helper.from_array(weights[name], name) for name in weights if name in read]
    graph = helper.make_graph(nodes, "gpt2", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)


def generate(session, tokens):
    """Yields the likeliest next token, again and again. Each step is a new size, at no cost."""
    names = [given.name for given in session.get_inputs() if given.name.startswith("past")]
    cache = [np.zeros((1, HEADS, 0, HEAD_SIZE), np.float32) for _ in names]
    while (done := cache[0].shape[2]) + len(tokens) <= POSITIONS:
        feeds = {"tokens": np.array([tokens]), "positions": done + np.arange(len(tokens))[None]}
        logits, *cache = session.run(None, feeds | dict(zip(names, cache, strict=True)))
        tokens = [int(logits.argmax())]
        yield tokens[0]


def main():
    parser = argparse.ArgumentParser(description="Continue a text.")
    parser.add_argument("text")
    parser.add_argument("--tokens", type=int, default=20, help="how many to add, at most")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    stored = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    session = netweld.compile(gpt2({k.removeprefix("transformer."): v for k, v in stored.items()}))

    end = tokenizer.token_to_id("<|endoftext|>")
    prompt = tokenizer.encode(arguments.text).ids or [end]
    added = islice(
        takewhile(lambda token: token != end, generate(session, prompt)), arguments.tokens
    )
    print(tokenizer.decode([*prompt, *added]))


if __name__ == "__main__":
    main()
