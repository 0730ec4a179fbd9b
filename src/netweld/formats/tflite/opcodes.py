"""Operator codes and the names that nodes go by."""

from netweld.formats.tflite import schema
from netweld.formats.tflite.records import CUSTOM_DOMAIN, DOMAIN, Dialect, FileRecord, Table, text

_LARGEST_DEPRECATED_CODE = 127


def builtin_code(code: Table) -> int:
    """Old files fill only the deprecated field, and Circle's own ops are negative in either."""
    both: tuple[int, int] = code["deprecated_builtin_code"], code["builtin_code"]
    return min(both) if min(both) < 0 else max(both)


def domain_and_type(code: Table) -> tuple[str, str]:
    number = builtin_code(code)
    name = schema.enumeration("BuiltinOperator").get(number, f"BUILTIN_{number}")
    if name == "CUSTOM":
        return CUSTOM_DOMAIN, text(code["custom_code"]) or name
    return DOMAIN, name


def new_code(op_type: str, version: int) -> Table:
    number = schema.number_of("BuiltinOperator", op_type)
    return schema.new_table(
        "OperatorCode",
        Dialect.TFLITE,
        deprecated_builtin_code=min(number, _LARGEST_DEPRECATED_CODE),
        builtin_code=number,
        version=version,
    )


def shared_code(file: FileRecord, op_type: str, version: int) -> Table:
    """The file's code for a builtin op, which is added if it has none."""
    for code in [*(file.table["operator_codes"] or ()), *file.added_codes]:
        if domain_and_type(code) == (DOMAIN, op_type) and code["version"] == version:
            found: Table = code
            return found
    file.added_codes.append(new_code(op_type, version))
    return file.added_codes[-1]
