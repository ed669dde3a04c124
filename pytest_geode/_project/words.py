"""Splitting text in any script into words, to find the passages that two texts share."""

import unicodedata
from collections.abc import Iterator

import regex

# Chinese, Japanese, Thai, Lao, Khmer and Burmese put no spaces between words.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}"
_WORD = regex.compile(
    rf"\\[nrt]|([{_UNSPACED}]\p{{M}}*|[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]+)", regex.VERSION1
)

Words = tuple[str, ...]


def words_of(text: str) -> Words:
    """The words, in one letter case and Unicode form.

    In a script without spaces each character is a word. An escape such as \\n separates words.
    """
    found = filter(None, _WORD.findall(text))
    return tuple(unicodedata.normalize("NFKC", word).casefold() for word in found)


def word_spans(text: str) -> list[tuple[int, int]]:
    """Where each of `words_of(text)` starts and ends."""
    return [match.span() for match in _WORD.finditer(text) if match[1]]


def word_runs(words: Words, size: int) -> Iterator[Words]:
    """Each `size` words in a row."""
    return zip(*(words[offset:] for offset in range(size)), strict=False)
