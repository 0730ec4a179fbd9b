"""Objects for macOS and Windows, which need only symbols that those systems have."""

import struct
import subprocess
import sys

import onnx
import pytest

from tests.cases.building import Data, build
from tests.export.examples import STRICT, call, needs

r = Data("systems")
# Exported by libSystem since macOS 11.
LIB_SYSTEM = """aligned_alloc bzero calloc fclose ferror fopen fread free getentropy getpid memcmp
    memcpy memset sched_yield sysconf pthread_create pthread_join pthread_mutex_init
    pthread_mutex_lock pthread_mutex_unlock pthread_cond_init pthread_cond_wait
    pthread_cond_broadcast ceilf floorf rintf powf tanf asinhf fmodf __chkstk_darwin"""
MACH_O, LC_SYMTAB, EXTERNAL = 0xFEEDFACF, 2, 1


@pytest.fixture
def model(tmp_path):
    body = """a = Conv <pads=[1,1,1,1]> (x, w); b = Pow(a, a); c = Tan(b); d = Asinh(c)
        e = Round(d); f = Mod <fmod=1> (e, a); y = Softmax(f); z = NonZero(y)"""
    model = build("(float[n,3,h,w] x) => (float[] y, int64[] z)", body, w=r(16, 3, 3, 3))
    onnx.save(model, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def mach_o_symbols(content):
    """The CPU type, the exported symbols and the imported ones."""
    magic, cpu, _, _, commands = struct.unpack_from("<5I", content)
    assert magic == MACH_O
    at, exported, imported = 32, set(), set()
    for _ in range(commands):
        kind, size, table, count, names = struct.unpack_from("<5I", content, at)
        at += size
        for number in range(count if kind == LC_SYMTAB else 0):
            name, flags = struct.unpack_from("<IB", content, table + 16 * number)
            text = content[names + name : content.index(0, names + name)].decode()
            if flags & EXTERNAL:
                (imported if flags == EXTERNAL else exported).add(text.removeprefix("_"))
    return cpu, exported, imported


@pytest.mark.parametrize(("isa", "cpu"), [("avx2", 0x1000007), ("neon+dot", 0x100000C)])
def test_an_object_for_macos(cli, model, tmp_path, isa, cpu):
    assert cli("export", model, tmp_path, "--system", "macos", "--isa", isa).code == 0
    found, exported, imported = mach_o_symbols((tmp_path / "nw_m.o").read_bytes())
    assert found == cpu
    assert "nw_m_run_shaped" in exported and all(name.startswith("nw_m_") for name in exported)
    assert {"pthread_create", "powf"} <= imported <= set(LIB_SYSTEM.split())


@needs("make", "x86_64-w64-mingw32-gcc")
def test_an_object_for_windows_links_with_mingw(cli, model, tmp_path):
    assert cli("export", model, tmp_path, "--system", "windows", "--isa", "avx2").code == 0
    made = call("make", "-C", tmp_path, f"CFLAGS={STRICT}")
    assert (made.returncode, made.stderr) == (0, "")
    assert (tmp_path / "example.exe").read_bytes().startswith(b"MZ")


def test_windows_on_arm_is_refused(cli, model, tmp_path):
    code, _, err = cli("export", model, tmp_path / "out", "--system", "windows", "--isa", "neon")
    assert (code, "Windows" in err) == (1, True)


def test_without_llvmlite_it_optimizes_and_says_why_it_cannot_compile(model):
    program = """import sys; sys.modules["llvmlite"] = None
import netweld
netweld.optimize(sys.argv[1]).to_proto()
try: netweld.compile(sys.argv[1])
except netweld.NetweldError as error: print(error)"""
    said = subprocess.check_output([sys.executable, "-c", program, model], text=True)
    assert "compiling needs llvmlite" in said
