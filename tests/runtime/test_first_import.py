import gc
import subprocess
import sys

import pytest

from netweld.process.garbage import collected_rarely
from tests.cli.models import save_conv_model


def test_sympy_is_imported_only_when_the_application_needs_it(tmp_path):
    program = """import sys, netweld
netweld.optimize(sys.argv[1]), netweld.infer_shapes(sys.argv[1]), netweld.compile(sys.argv[1])
assert "sympy" not in sys.modules
import onnx_ir
size = onnx_ir.SymbolicDim("max(n, 3)") * 2
assert size.evaluate({"n": 5}) == 10
import sympy
assert isinstance(sympy.Max, type) and sympy.__file__"""
    model = save_conv_model(tmp_path / "model.onnx")
    subprocess.run([sys.executable, "-c", program, model], check=True)


def test_the_collector_is_left_as_it_was():
    before = gc.get_threshold()
    with pytest.raises(KeyError), collected_rarely():
        with collected_rarely():
            pass
        assert gc.get_threshold() > before
        raise KeyError
    assert gc.get_threshold() == before
