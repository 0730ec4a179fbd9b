"""What an exported function returns."""

from enum import IntEnum


class Error(IntEnum):
    """Programs are compiled against these numbers."""

    OK = 0
    ERROR_ARGUMENT = 1
    ERROR_CPU = 2
    ERROR_MEMORY = 3
    ERROR_FILE = 4
    ERROR_NOT_WEIGHTS = 5
    ERROR_WRONG_WEIGHTS = 6
    ERROR_DAMAGED_WEIGHTS = 7
    ERROR_INDEX = 8
    ERROR_SHAPE = 9
    ERROR_SPACE = 10
