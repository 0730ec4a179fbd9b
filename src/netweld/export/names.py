"""Names from outside as C identifiers and C strings."""

import hashlib
import re
import string

from netweld.errors import InputError

# With it, no name is a keyword, a libc symbol, a system header or `example`.
_PREFIX = "nw_"
_LONGEST = 48
_PLAIN = frozenset((string.ascii_letters + string.digits + " _-.:").encode())


def chosen_name(name: str) -> str:
    if not re.fullmatch(rf"[a-z0-9_]{{1,{_LONGEST}}}", name):
        raise InputError(
            f"a name has up to {_LONGEST} small ASCII letters, digits and underscores, "
            f"unlike {name!r}"
        )
    return _PREFIX + name


def derived_name(stem: str) -> str:
    """Where more than case and punctuation is lost, a digest keeps two names apart."""
    name = "_".join(re.findall("[a-z0-9]+", stem.lower()))
    if not name or not stem.isascii() or len(name) > _LONGEST:
        digest = hashlib.sha256(ascii(stem).encode()).hexdigest()[:8]
        name = f"{name[:_LONGEST]}_{digest}".lstrip("_")
    return _PREFIX + name


def c_string(text: str) -> str:
    """Octal escapes end after three digits, and leave no room for a trigraph or a comment."""
    data = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(b) if b in _PLAIN else f"\\{b:03o}" for b in data) + '"'
