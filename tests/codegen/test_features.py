"""The table of targets, and an export's check of the CPU."""

import ctypes

import pytest

from netweld.codegen.features import ABLE_SYMBOL, able_module, least_isa
from netweld.codegen.target import compile_object
from netweld.runtime import host
from netweld.runtime.native import LoadedCode


@pytest.mark.parametrize("name", host.ISA_NAMES)
def test_the_generated_check_agrees_with_llvm(name):
    isa = host.named_isa(name)
    compiled = compile_object(able_module(isa), isa)
    if isa.architecture != host.architecture():
        pytest.skip("it compiles, but is for another architecture")
    code = LoadedCode([compiled])
    is_able = ctypes.CFUNCTYPE(ctypes.c_uint8)(code.address(ABLE_SYMBOL))
    assert bool(is_able() & 1) == (name in host.runnable_isas())


def test_an_extension_is_needed_only_where_a_kernel_uses_it():
    isa = host.named_isa("avx512+vnni")
    assert least_isa(isa, ["call @llvm.fmuladd.v16f32"]).name == "avx512"
    assert least_isa(isa, ["", "call @llvm.x86.avx512.vpdpwssd.512"]) == isa
    matrices = host.named_isa("avx512+amx")
    assert least_isa(matrices, ["call @llvm.fmuladd.v16f32"]).name == "avx512"
    assert least_isa(matrices, ["call @llvm.x86.avx512.vpdpbusd.512"]) == isa
    assert least_isa(matrices, ["call @llvm.x86.ldtilecfg"]) == matrices
