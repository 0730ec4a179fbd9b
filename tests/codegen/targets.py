"""Any target's tiles and packing, in instructions that this CPU runs."""

import contextlib
from dataclasses import replace

import pytest

from netweld.lower.schedule import balanced, cost, matrices
from netweld.runtime import host

ISAS = host.ISA_NAMES
# Features change only the kernels for integers and for large matrices.
FLOAT_ISAS = [name for name in host.runnable_isas() if "+" not in name]


@contextlib.contextmanager
def running(name):
    """Sessions are compiled for this ISA. The multiply instructions that it lacks are emulated."""
    isa = host.named_isa(name)
    if name not in host.runnable_isas():
        own = host.named_isa(None)
        kept = {key: getattr(own, key) for key in ("architecture", "cpu", "features", "options")}
        isa = replace(isa, **kept)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(host, "runnable_isa", lambda name: isa)
        yield isa


@contextlib.contextmanager
def pairing_everywhere():
    """On any CPU, and wherever it is allowed, however small the layer."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(host, "_has_spare_adders", lambda: True)
        patch.setattr(host, "runnable_isa", lambda name: host.named_isa(FLOAT_ISAS[0]))
        patch.setattr(balanced, "_FEW_REGISTERS", 0)
        patch.setattr(matrices, "_FEWEST_PAIRED", 0)
        patch.setattr(cost, "_BALANCING", -1e6)
        patch.setattr(cost, "_QUARTERING", 1e6)
        patch.setenv("NETWELD_CACHE_MB", "0")
        yield


@contextlib.contextmanager
def strassen_everywhere():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cost, "_QUARTERING", -1e12)
        patch.setenv("NETWELD_CACHE_MB", "0")
        yield
