"""ONNX's regular expressions, which are RE2's, in Python's spelling."""

import functools
import itertools
import re
import sys
import unicodedata

from netweld.evaluate.registry import require

Ranges = list[tuple[int, int]]

# Each two characters are the ends of a range.
_NAMED = {
    "alnum": "09AZaz",
    "alpha": "AZaz",
    "ascii": "\0\x7f",
    "blank": "\t\t  ",
    "cntrl": "\0\x1f\x7f\x7f",
    "digit": "09",
    "graph": "!~",
    "lower": "az",
    "print": " ~",
    "punct": "!/:@[`{~",
    "space": "\t\r  ",
    "upper": "AZ",
    "word": "09AZ__az",
    "xdigit": "09AFaf",
    "d": "09",
    "s": "\t\n\f\r  ",
    "w": "09AZ__az",
}
_ESCAPE = r"\\(?:[pPx]\{[^}]*\}|[pP].|x..|[0-7]{1,3}|.)"
_MEMBER = re.compile(rf"\[:\^?[a-z]+:\]|{_ESCAPE}|.", re.DOTALL)
_TOKEN = re.compile(
    rf"\\Q.*?(?:\\E|\Z)|{_ESCAPE}|\[\^?\]?(?>\[:\^?[a-z]+:\]|\\.|[^]])*\]"
    r"|\(\?P?<\w+>|\(\?[-imsU]*[:)]|\{,|.",
    re.DOTALL,
)
_SPELLINGS = {r"\z": r"\Z", r"\b": r"(?a:\b)", r"\B": r"(?a:\B)", "{,": r"\{,"}


def compiled(pattern: str) -> re.Pattern[str]:
    """For matches whose ends are given, so that it does not matter which repeats are lazy."""
    parts, flags = [], set[str]()
    outer: list[set[str]] = []
    for token in _TOKEN.findall(pattern):
        if token[0] == "(":
            if token[-1] != ")":
                outer.append(flags)
                parts.append("(?:")
            if token[-1] in ":)":
                on, _, off = token[2:-1].partition("-")
                flags = (flags | set(on)) - set(off)
        elif token == ")":
            require(outer, "its pattern closes a group that is not open")
            flags = outer.pop()
            parts.append(token)
        elif token.startswith(r"\Q"):
            parts += [_atom(re.escape(each), flags) for each in token[2:].removesuffix(r"\E")]
        elif token in ("*", "+", "?", "|", "{", "}", ",", *"0123456789"):
            parts.append(token)
        else:
            parts.append(_SPELLINGS.get(token) or _atom(token, flags))
    return re.compile("".join(parts))


def _atom(token: str, flags: set[str]) -> str:
    """What matches one character or position. Python takes flags only for a whole group."""
    if token == "$" and "m" not in flags:
        token = r"\Z"
    elif token[0] == "[":
        opening = token[: 2 if token[1:2] == "^" else 1]
        members = _MEMBER.findall(token[len(opening) : -1])
        token = f"{opening}{''.join(map(_member, members))}]"
    elif token[0] == "\\" and token != r"\A":
        token = f"[{_member(token)}]"
    active = "".join(sorted(flags - {"U"}))
    return f"(?{active}:{token})" if active else token


def _member(token: str) -> str:
    """A character, a dash or a class, as it is written between brackets."""
    if len(token) == 1:
        return token if token == "-" else re.escape(token)
    kind, name = token[1], token[2:].strip("{:]}")
    if kind == "x":
        return re.escape(chr(int(name, 16)))
    if kind not in ":pPdDsSwW":
        return token
    negated, name = kind.isupper() != name.startswith("^"), name.lstrip("^") or kind.lower()
    ranges = _unicode_class(name) if kind in "pP" else _ascii_class(name)
    if negated:
        ends = [-1, *itertools.chain(*ranges), sys.maxunicode + 1]
        ranges = [(low + 1, high - 1) for low, high in zip(ends[::2], ends[1::2], strict=True)]
    return "".join(f"\\U{low:08x}-\\U{high:08x}" for low, high in ranges if low <= high)


def _ascii_class(name: str) -> Ranges:
    require(name in _NAMED, f"its pattern has the unknown class {name!r}")
    ends = list(map(ord, _NAMED[name]))
    return list(zip(ends[::2], ends[1::2], strict=True))


def _unicode_class(name: str) -> Ranges:
    found = [span for kind, span in _categories() if name in (kind, kind[0], "Any")]
    require(found, f"its pattern has the class {name!r}, and Unicode scripts are not supported")
    return found


@functools.cache
def _categories() -> list[tuple[str, tuple[int, int]]]:
    runs, start = [], 0
    kinds = map(unicodedata.category, map(chr, range(sys.maxunicode + 1)))
    for kind, run in itertools.groupby(kinds):
        end = start + len(list(run))
        runs.append((kind if kind != "Cn" else "unassigned", (start, end - 1)))
        start = end
    return runs
