import re
import subprocess
import sys
from pathlib import Path


def test_a_short_run_has_no_crash_hang_or_traceback():
    command = [sys.executable, "-m", "tests.fuzz", "--count", "40"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    for stage in ("optimize", "compile"):
        assert re.search(rf"{stage}: [1-9]\d* accepted, [1-9]\d* refused, 0 faults", run.stdout)
