"""What a figure was measured on."""

import os
import platform
import re
from pathlib import Path
from typing import Any

from netweld.process.llvm import llvm


def describe_machine() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    brand = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return {
        "cpu": f"{brand[1] if brand else platform.machine()} ({llvm.get_host_cpu_name()})",
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }
