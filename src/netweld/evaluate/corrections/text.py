"""Ops on strings, which are arrays of Python's own: NumPy's text type drops trailing NULs."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from netweld.evaluate.corrections import patterns
from netweld.evaluate.registry import Kernel, Op, check_size, prepares, replaces, require
from netweld.graph.query import Array


@replaces("StringConcat")
def string_concat(op: Op, a: Array, b: Array) -> Array:
    return np.asarray(np.add(a, b, dtype=object), object)


@prepares("RegexFullMatch")
def regex_full_match(op: Op) -> Kernel:
    pattern = patterns.compiled(op["pattern"])
    return lambda x: np.reshape([bool(pattern.fullmatch(text)) for text in x.flat], x.shape)


def _padded(rows: list[list[str]], shape: tuple[int, ...], fill: str) -> Array:
    width = max(map(len, rows), default=0)
    check_size([len(rows), width], object)
    result = np.full((len(rows), width), fill, object)
    for row, words in zip(result, rows, strict=True):
        row[: len(words)] = words
    return result.reshape(*shape, width)


@replaces("StringSplit")
def string_split(op: Op, x: Array) -> tuple[Array, Array]:
    delimiter, most = op.get("delimiter"), op.get("maxsplit", -1)

    def split(text: str) -> list[str]:
        if delimiter:
            return text.split(delimiter, most) if text else []
        text = text.strip(" ")
        return (re.split(" +", text, maxsplit=max(most, 0)) if most else [text]) if text else []

    rows = [split(text) for text in x.flat]
    return _padded(rows, x.shape, ""), np.reshape([len(row) for row in rows], x.shape)


def _lower(text: str) -> str:
    """A character at a time, as C does it, where Python would look at a sigma's neighbours."""
    return text.lower() if text.isascii() else "".join(each.lower()[0] for each in text)


def _upper(text: str) -> str:
    """A character whose capital is two, such as the sharp s, stays."""
    if text.isascii():
        return text.upper()
    return "".join(next(c for c in (e.upper(), e.title(), e) if len(c) == 1) for e in text)


@prepares("StringNormalizer")
def string_normalizer(op: Op) -> Kernel:
    action, locale = op["case_change_action"], op.get("locale", "")
    changes: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": _lower, "UPPER": _upper}
    require(action in changes, f"{action!r} is no case_change_action")
    require(not re.match("(tr|az)([-_.]|$)", locale), f"the locale {locale!r} is not supported")
    if locale in ("C", "POSIX"):
        changes["LOWER"] = lambda text: text.encode().lower().decode()
        changes["UPPER"] = lambda text: text.encode().upper().decode()
    compared = changes["NONE" if op["is_case_sensitive"] else "LOWER"]
    stopwords = set(map(compared, op.get("stopwords", ())))

    def run(x: Array) -> Array:
        require(x.ndim and x.shape[:-1] in ((), (1,)), "it needs the shape [C] or [1, C]")
        kept = [changes[action](text) for text in x.flat if compared(text) not in stopwords]
        return np.array(kept or [""] * min(x.size, 1), object).reshape(*x.shape[:-1], -1)

    return run


def _longest_matches(pattern: str) -> Callable[[str], Iterator[tuple[int, int]]]:
    """Finds the spans that are not empty, and each as long as it can be."""
    compiled = patterns.compiled(pattern)
    has_choices = any(each in pattern for each in "|?(")  # Python takes the first that fits

    def spans(text: str) -> Iterator[tuple[int, int]]:
        at = 0
        while at < len(text) and (found := compiled.search(text, at)):
            start, end = found.span()
            longer = range(len(text), end, -1) if has_choices else ()
            end = next((n for n in longer if compiled.fullmatch(text, start, n)), end)
            if end > start:
                yield start, end
            at = max(end, start + 1)

    return spans


@prepares("Tokenizer")
def tokenizer(op: Op) -> Kernel:
    """ONNX Runtime's own op, with which scikit-learn's text vectorizers begin."""
    separators, expression = op.get("separators", []), op.get("tokenexp")
    require(bool(separators) != bool(expression), "it needs either separators or tokenexp")
    finders = [_longest_matches(pattern) for pattern in separators or [expression]]

    def between(text: str, spans: Iterator[tuple[int, int]]) -> list[str]:
        cuts = [0, *(end for span in spans for end in span), len(text)]
        return [text[start:end] for start, end in zip(cuts[::2], cuts[1::2], strict=True)]

    def tokens(text: str) -> list[str]:
        words = [text]
        if expression:
            words = [text[start:end] for start, end in finders[0](text)]
        elif separators == [""]:
            words = list(text)
        else:
            for find in finders:
                words = [piece for word in words for piece in between(word, find(word))]
        return [word for word in words if len(word) >= op["mincharnum"]]

    def run(x: Array) -> Array:
        rows = [tokens(text) for text in x.flat]
        if op["mark"] and any(rows):
            rows = [["\x02", *words, "\x03"] for words in rows]
        return _padded(rows, x.shape if x.size else x.shape[:-1], op["pad_value"])

    return run


@prepares("TfIdfVectorizer")
def tf_idf_vectorizer(op: Op) -> Kernel:
    mode, columns = op["mode"], np.array(op["ngram_indexes"], np.intp)
    require(mode in ("TF", "IDF", "TFIDF"), f"{mode!r} is no mode")
    require(columns.min() >= 0, "an index of an n-gram is negative")
    pool, starts = op.get("pool_strings") or op["pool_int64s"], op["ngram_counts"]
    grams = [
        tuple(pool[at : at + length])
        for length, (start, end) in enumerate(zip(starts, [*starts[1:], len(pool)], strict=True), 1)
        for at in range(start, end, length)
    ]
    weights = np.array(op.get("weights") or [1] * len(columns), np.float32)
    require(len(grams) <= len(columns) == len(weights), "its n-grams and their lists do not fit")
    numbers = {gram: number for number, gram in enumerate(grams)}
    lengths = range(op["min_gram_length"], min(op["max_gram_length"], len(starts)) + 1)

    def found(items: list[Any]) -> Iterator[int | None]:
        for length in lengths:
            for step in range(1, 2 if length == 1 else min(op["max_skip_count"], len(items)) + 2):
                shifted = (items[place * step :] for place in range(length))
                yield from map(numbers.get, zip(*shifted, strict=False))

    def run(x: Array) -> Array:
        require(x.ndim <= 2, f"it needs a vector or a matrix, not rank {x.ndim}")
        shape = [*x.shape[:-1], columns.max() + 1]
        check_size(shape, np.float32)
        result = np.zeros(shape, np.float32)
        for row, items in zip(np.atleast_2d(result), np.atleast_2d(x).tolist(), strict=True):
            hits = [number for number in found(items) if number is not None]
            if mode == "IDF":
                row[columns[hits]] = weights[hits]
            else:
                np.add.at(row, columns[hits], weights[hits] if mode == "TFIDF" else 1)
        return result

    return run
