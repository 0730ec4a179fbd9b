"""The multiply instructions. One that the CPU lacks is emulated, which lets any host test it."""

from functools import reduce

from netweld.codegen.builder.values import Value, literal
from netweld.codegen.builder.vector import VectorCode
from netweld.program.dots import PMADDWD, Dot

# By name and lanes: the feature that has it, and LLVM's name for it.
_INTRINSICS = {
    ("pmaddwd", 4): ("x86_64", "x86.sse2.pmadd.wd"),
    ("pmaddwd", 8): ("avx2", "x86.avx2.pmadd.wd"),
    ("pmaddwd", 16): ("avx512bw", "x86.avx512.pmaddw.d.512"),
    ("pmaddubsw", 8): ("avx2", "x86.avx2.pmadd.ub.sw"),
    ("pmaddubsw", 16): ("avx512bw", "x86.avx512.pmaddubs.w.512"),
    ("vpdpwssd", 8): ("avxvnni", "x86.avx512.vpdpwssd.256"),
    ("vpdpwssd", 16): ("avx512vnni", "x86.avx512.vpdpwssd.512"),
    ("vpdpbusd", 8): ("avxvnni", "x86.avx512.vpdpbusd.256"),
    ("vpdpbusd", 16): ("avx512vnni", "x86.avx512.vpdpbusd.512"),
    ("smlal", 4): ("aarch64", "aarch64.neon.smull.v4i32"),
    ("sdot", 4): ("dotprod", "aarch64.neon.sdot.v4i32.v16i8"),
}
_WORDS = {2: "int16", 4: "int32"}


def word_type(dot: Dot) -> str:
    """The one element that holds the sources of a step."""
    return dot.source if dot.depth == 1 else _WORDS[dot.source_bytes]


def load_weights(f: VectorCode, dot: Dot, pointer: Value) -> Value:
    vector = f.load_wide(pointer, dot.weight, f.lanes * dot.depth)
    return f.widened(vector, dot.source) if dot.weight_bytes < dot.source_bytes else vector


def _call(f: VectorCode, name: str, like: Value, *operands: Value) -> Value:
    text = f.call_text(like.type, f"llvm.{name}", operands)
    return f.pure(text, like.dtype, like.lanes, operands)


def _emulated(f: VectorCode, sources: Value, weights: Value, depth: int) -> Value:
    products = f.mul(f.widened(sources, "int32"), f.widened(weights, "int32"))
    terms = (f.shuffle(products, products, range(k, products.lanes, depth)) for k in range(depth))
    return reduce(f.add, terms)


def pair_sums(f: VectorCode, sources: Value, weights: Value) -> Value:
    """The products of unsigned and signed bytes, added in pairs into int16, which saturates."""
    sources, like = f.reinterpreted(sources, "uint8"), f.reinterpreted(weights, "int16")
    feature, name = _INTRINSICS.get(("pmaddubsw", like.lanes // 2), ("", ""))
    if f.isa.has(feature):
        return _call(f, name, like, sources, weights)
    sums = f.at_least(_emulated(f, sources, weights, 2), -(2**15))
    return f.convert("trunc", f.intrinsic("smin", sums, 2**15 - 1), "int16")


def accumulate(f: VectorCode, dot: Dot, total: Value, sources: Value, weights: Value) -> Value:
    """Each lane of `total`, plus the products of the `dot.depth` operands that lie in that lane."""
    if dot.total == "float32":
        return f.fma(sources, weights, total)
    if dot.saturates:
        pairs = pair_sums(f, sources, weights)
        return accumulate(f, PMADDWD, total, pairs, f.splat(literal(1, "int16"), pairs.lanes))
    sources = f.reinterpreted(sources, dot.source)
    feature, name = _INTRINSICS.get((dot.name, total.lanes), ("", ""))
    if not f.isa.has(feature):
        return f.add(total, _emulated(f, sources, weights, dot.depth))
    if dot.name == "sdot":
        return _call(f, name, total, total, sources, weights)
    if dot.name.startswith("vpdp"):
        words = (f.reinterpreted(operand, "int32") for operand in (sources, weights))
        return _call(f, name, total, total, *words)
    return f.add(total, _call(f, name, total, sources, weights))
