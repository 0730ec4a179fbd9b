"""Each case needs a process in which nothing is imported yet, or one that may die."""

import os
import signal
import subprocess
import sys
from textwrap import dedent

import onnx
import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and POSIX signals")


@pytest.fixture
def python(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (float[n] x) => (float[n] y) { y = Relu(x) }'
    )
    model.graph.node[0].output[0] = model.graph.output[0].name = "输出"
    onnx.save(model, tmp_path / "m.onnx")

    def run(program, **variables):
        return subprocess.run(
            [sys.executable, "-c", dedent(program)],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            timeout=300,
        )

    return run


def test_children_forked_throughout_the_first_compile_can_compile(python):
    program = """
        import os, signal, sys, threading, time
        import netweld

        first = threading.Thread(target=netweld.compile, args=("m.onnx", 1))
        first.start()
        children = []
        for module in ("numpy", "onnx", "netweld.codegen.target"):
            while module not in sys.modules:
                time.sleep(0.001)
            children.append(os.fork())
            if not children[-1]:
                signal.alarm(200)
                netweld.compile("m.onnx", 1)
                os._exit(0)
        print([os.waitpid(child, 0)[1] for child in children])
    """
    done = python(program, NETWELD_CACHE_MB="0", PYTHONWARNINGS="ignore::DeprecationWarning")
    assert (done.stdout, done.stderr) == (b"[0, 0, 0]\n", b"")


def test_a_lock_that_another_thread_holds_is_free_in_the_child(python):
    program = """
        import os, signal, threading
        from netweld.process import forks

        lock = forks.Lock()
        holder = threading.Thread(target=lock.__enter__)
        holder.start(), holder.join()
        if not os.fork():
            signal.alarm(20)
            with lock:
                os._exit(0)
        print(os.wait()[1])
    """
    assert python(program).stdout == b"0\n"


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
@pytest.mark.parametrize(
    "work",
    [
        "files.write_together({Path('out/a'): b'a', Path('out/b'): stop})",
        "files.handles.replace = stop; folder.write_file('a', [b'a'])",
        "with files.scratch_folder(): stop()",
    ],
)
def test_a_signal_ends_the_process_and_leaves_no_temporary_file(python, tmp_path, work, name):
    program = f"""
        import signal
        from pathlib import Path
        from netweld import files
        from netweld.pipeline.cache import folder

        signal.signal(signal.{name}, signal.SIG_DFL)
        stop = lambda *_: signal.raise_signal(signal.{name})
        {work}
    """
    out = tmp_path / "out"
    out.mkdir()
    done = python(program, NETWELD_CACHE_DIR=str(out), TMPDIR=str(out))
    assert (done.returncode, done.stderr) == (-getattr(signal, name), b"")
    assert not list(out.iterdir())


def test_an_applications_own_handler_is_left_alone(python, tmp_path):
    program = """
        import signal
        from netweld import files

        signal.signal(signal.SIGTERM, lambda *_: print("mine"))
        files.write_atomically("a", lambda file: signal.raise_signal(signal.SIGTERM))
    """
    assert python(program).stdout == b"mine\n"
    assert (tmp_path / "a").exists()


@pytest.mark.parametrize("module", ["typer", "numpy._core", "onnx.onnx_cpp2py_export"])
def test_ctrl_c_during_an_import_gives_no_traceback(python, module):
    program = f"""
        import signal, sys
        from netweld.cli import main

        signal.signal(signal.SIGINT, signal.default_int_handler)
        def interrupt(event, details):
            if event == "import" and details[0] == {module!r}:
                signal.raise_signal(signal.SIGINT)
        sys.addaudithook(interrupt)
        main(["optimize", "m.onnx", "out.onnx"])
    """
    done = python(program)
    assert (done.returncode, done.stderr) == (130, b"")


def test_a_name_that_the_encoding_lacks_prints_as_escapes(python):
    program = "from netweld.cli import main; main(['shapes', 'm.onnx'])"
    done = python(program, PYTHONIOENCODING="cp1252")
    assert done.returncode == 0
    assert rb"\u8f93\u51fa" in done.stdout
