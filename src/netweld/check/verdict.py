"""What a check finds."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Verdict:
    status: Literal["passed", "failed", "unchecked"]
    message: str
