import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from netweld import NetweldError, compat
from netweld.process.workers import STAND_IN
from tests.cli.models import save_conv_model

CLIENT = """
    import importlib.metadata, importlib.util, multiprocessing, sys

    import onnxruntime
    from onnxruntime.capi import _pybind_state
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
    from onnxruntime.transformers.io_binding_helper import TypeHelper

    import neighbour

    def provider():
        return onnxruntime.InferenceSession.__module__.partition(".")[0]

    if __name__ == "__main__":
        session = onnxruntime.InferenceSession(sys.argv[1])
        assert session._model_path == sys.argv[1]
        assert TypeHelper.ort_type_to_numpy_type(session.get_inputs()[0].type).__name__ == "float32"
        assert onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument is InvalidArgument
        assert _pybind_state.get_available_providers() == ["CPUExecutionProvider"]
        assert importlib.util.find_spec("onnxruntime")
        assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert provider() == pool.apply(provider) == "netweld"
        files = [m.__file__ for name, m in sys.modules.items() if name.startswith("onnxruntime")]
        assert all("compat" in file for file in files), files
        sys.exit(7)
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=300)


def test_a_script_and_its_children_get_netweld(tmp_path):
    (tmp_path / "client.py").write_text(dedent(CLIENT))
    (tmp_path / "neighbour.py").touch()
    model = save_conv_model(tmp_path / "m.onnx")
    done = python("-m", "netweld.compat", tmp_path / "client.py", model)
    assert (done.returncode, done.stderr) == (7, "")


def test_the_check_and_the_real_tools_still_get_the_real_one():
    program = """
        import netweld.compat
        netweld.compat.install(), netweld.compat.install()

        from onnxruntime.quantization import QuantType
        from netweld.process.workers import Worker

        with Worker("it") as worker:
            worker.open(str, "__import__('onnxruntime').InferenceSession.__module__")
            print(worker.call(eval, {}))
    """
    done = python("-c", dedent(program))
    assert done.stdout.startswith("onnxruntime.capi"), done.stderr


def test_it_is_too_late_once_the_real_one_is_imported():
    pytest.importorskip("onnxruntime")
    with pytest.raises(NetweldError, match="already imported"):
        compat.install()
    assert STAND_IN not in sys.path


def test_the_record_has_the_modules_version():
    record = Path(STAND_IN, f"onnxruntime-{compat.__version__}.dist-info", "METADATA")
    assert f"Version: {compat.__version__}\n" in record.read_text()
