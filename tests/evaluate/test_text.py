"""Ops on strings."""

import itertools

import numpy as np
import pytest

import netweld
from netweld.errors import UnsupportedError
from tests.evaluate.single import assert_like_ort, i64, single, text

WORDS = text(["The", "the cat", "Café", "", "ÉCOLE", "straße", "ΟΔΟΣ", "ᾳ"])
LINES = text([["a b  c", " lead", "trail  ", ""], ["a,b,,c", ",", "tab\there", "nul\0"]])
SAMPLES = text(
    ["abc", "ABC", "é", "É", "٣", "12", "a\n", "", "a.c", "[", "x{,2}", "xx", "\v", "a&"]
)
PATTERNS = r"""
    \w+ \d+ \s \S+ [[:alpha:]]+ [^[:^digit:]]+ \pL+ \PL* [\p{Lu}\d]+ [^\W\d]+ (?i)abc|é a(?i)BC
    a$\n? (?m)a$\n a\z .* (?s).+ \Qa.c\E \x{e9} \141bc x{,2} x{1,2} (?<n>a).* [[] []a-c]+
    [a&&b]+ \bé
"""


@pytest.mark.parametrize("action", ["NONE", "LOWER", "UPPER"])
@pytest.mark.parametrize("sensitive", [0, 1])
def test_normalizer_keeps_accents_and_drops_only_whole_strings(action, sensitive):
    options = {"case_change_action": action, "is_case_sensitive": sensitive, "locale": "C.UTF-8"}
    for words in (WORDS, WORDS[None], WORDS[:1]):
        assert_like_ort("StringNormalizer", words, stopwords=["the", "école"], **options)


def test_split_and_concat():
    for lines, delimiter, most in itertools.product(
        (LINES, text("a b"), text([""])), (None, ",", " "), (None, 0, 1)
    ):
        assert_like_ort("StringSplit", lines, outputs=2, delimiter=delimiter, maxsplit=most)
    assert_like_ort("StringConcat", LINES, LINES[1])


@pytest.mark.parametrize("pattern", PATTERNS.split())
def test_patterns_mean_what_they_do_in_re2(pattern):
    assert_like_ort("RegexFullMatch", SAMPLES, pattern=pattern)


@pytest.mark.parametrize(
    ("op", "options", "cause"),
    [
        ("RegexFullMatch", {"pattern": r"\p{Greek}"}, "scripts"),
        ("RegexFullMatch", {"pattern": "a)"}, "not open"),
        ("StringNormalizer", {"locale": "tr_TR.UTF-8"}, "locale"),
    ],
)
def test_what_cannot_be_honoured_is_refused_when_compiling(op, options, cause):
    with pytest.raises(UnsupportedError, match=cause):
        netweld.compile(single(op, WORDS, **options)[0], threads=1)


@pytest.mark.parametrize(
    "rule",
    [
        *({"tokenexp": pattern} for pattern in (r"\b\w\w+\b", ".", "a|a b")),
        *({"separators": patterns} for patterns in ([""], [" +", ","])),
    ],
)
def test_tokenizer(rule):
    for lines, mark in itertools.product((LINES[:, :3], text([""])), (0, 1)):
        shortest = 1 if rule in ({"separators": [""]}, {"tokenexp": "."}) else 1 + mark
        options = {"mark": mark, "mincharnum": shortest, "pad_value": "#", **rule}
        assert_like_ort("Tokenizer", lines, domain="com.microsoft", opset=1, **options)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_n_grams(mode):
    rows = i64([[1, 1, 3, 3, 3, 7], [8, 6, 7, 5, 6, 8]])
    for x, shortest, skips, weights in itertools.product(
        (rows, rows.ravel(), rows[:, :0]), (1, 2), (0, 2), (None, np.arange(1, 10) / 10)
    ):
        assert_like_ort(
            "TfIdfVectorizer",
            x,
            mode=mode,
            min_gram_length=shortest,
            max_gram_length=3,
            max_skip_count=skips,
            pool_int64s=[2, 3, 5, 7, 5, 6, 7, 8, 3, 3, 3, 3, 7, 8, 7, 6],
            ngram_counts=[0, 4, 10],
            ngram_indexes=[8, 1, 0, 3, 4, 5, 6, 7, 2],
            weights=weights,
        )
