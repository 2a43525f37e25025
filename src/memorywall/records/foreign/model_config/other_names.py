"""Tells whether a key is probably another key under a different name."""

import re
from difflib import SequenceMatcher
from functools import cache, lru_cache

from memorywall.records.foreign.model_config.data import read_data

_LIKENESS_OF_A_TYPO = 0.85


@lru_cache(maxsize=4096)
def _words(key: str) -> frozenset[str]:
    usual = read_data("other_names")["words"]
    words = (word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", key))
    singular = (word if word in usual else word.removesuffix("s") for word in words)
    return frozenset(" ".join(usual.get(word, word) for word in singular).split())


@cache
def _synonyms(name: str) -> set[frozenset[str]]:
    return set(map(_words, [name, *read_data("other_names")["names"].get(name, [])]))


def is_synonym(key: str, name: str) -> bool:
    return _words(key) in _synonyms(name)


@lru_cache(maxsize=4096)
def is_typo(key: str, name: str) -> bool:
    """A further word makes another key, as in `mm_hidden_size`, and is no typo."""
    if _words(key) > _words(name) or _words(key) < _words(name):
        return False
    given, ours = (re.sub(r"[\W_]", "", it.lower()) for it in (key, name))
    match = SequenceMatcher(None, given, ours)
    return all(it() >= _LIKENESS_OF_A_TYPO for it in (match.real_quick_ratio, match.ratio))
