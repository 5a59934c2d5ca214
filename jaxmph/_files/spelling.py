"""From the text in a file's cells to levels and counts."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Sequence
from decimal import Decimal
from typing import Any

from .._errors import InputError
from .sources import THOUSANDS_OR_DECIMAL

MISSING_CODES = {"", "na", "n/a", "nan", ".", "#null!", "#n/a", "<na>", "(blank)"}
TRUTHS = {"true": True, "false": False}
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?", re.ASCII)
GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([.,' ]\d{3})+")
GENOTYPE = re.compile(r"(?:([a-z]\d?)\1 ?)+|(\w+)[/|]\2")  # but for letter case, as Aa or B/b is


def clean(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def number_in(text: str, separator: str = ",") -> Decimal | None:
    """Where commas do not separate, they may be decimal marks. 1,020 could then be either."""
    if separator != ",":
        thousands_mark = "." if separator == ";" else ","
        if thousands_mark in text and THOUSANDS_OR_DECIMAL.fullmatch(text):
            return None
        text = text.replace(",", ".")
    return Decimal(text) if NUMBER.fullmatch(text) else None


def decimal_marks_in(texts: Sequence[str]) -> set[str]:
    """Those that some number shows to be no thousands separator."""
    plain = [text for text in texts if not GROUPED_DIGITS.fullmatch(text)]
    return {mark for mark in ".," for text in plain if mark in text}


def count_in(text: str, separator: str, decimal_marks: set[str]) -> float:
    if THOUSANDS_OR_DECIMAL.fullmatch(text) and decimal_marks & set(text):
        text = text.replace(",", ".") + "0"
    if GROUPED_DIGITS.fullmatch(text):
        raise InputError(f"has {text!r}, which may hold a thousands separator; write plain digits")
    if not text:
        raise InputError("is blank; write 0 for an empty cell")
    number = number_in(text, separator)
    if number is None or number < 0:
        raise InputError(f"has {text!r}, which is not a count")
    return float(number)


class Spelling:
    """Decides which spellings are one level, in the same way for all the columns of a file."""

    def __init__(self, separator: str) -> None:
        self.separator = separator
        self.notes: list[str] = []
        self._usual: dict[Hashable, str] = {}

    def _key(self, text: str) -> Hashable:
        number = number_in(text, self.separator)
        return unicodedata.normalize("NFKC", text).casefold() if number is None else number

    def _groups(self, texts: Sequence[str]) -> dict[Hashable, list[str]]:
        groups = defaultdict(list)
        for text in dict.fromkeys(texts):
            groups[self._key(text)].append(text)
        return groups

    def labels(self, name: str, texts: Sequence[str], listed: Sequence[str] | None) -> dict:
        """The label of each text that is not missing. The commonest texts come first."""
        labels = self._by_rule(name, texts) if listed is None else self._by_list(texts, listed)
        merged = defaultdict(list)
        for text, label in labels.items():
            if text != label:
                merged[label].append(repr(text))
        self.notes += [
            f"in {name!r}, read {', '.join(others)} as {label!r}"
            for label, others in merged.items()
        ]
        return labels

    def _by_list(self, texts: Sequence[str], listed: Sequence[str]) -> dict[str, str]:
        groups, labels = self._groups(listed), {}
        for key, group in groups.items():
            self._usual.setdefault(key, group[0])
        for text in texts:
            alike = groups.get(self._key(text), [])
            if len(alike) == 1:
                labels[text] = alike[0]
            elif alike or text.casefold() not in MISSING_CODES:
                labels[text] = text
        return labels

    def _by_rule(self, name: str, texts: Sequence[str]) -> dict[str, str]:
        groups = self._groups([text for text in texts if text.casefold() not in MISSING_CODES])
        all_genotypes = all(GENOTYPE.fullmatch(str(key)) for key in groups)
        careless = any(len(groups[key]) > 1 for key in groups if not GENOTYPE.fullmatch(str(key)))
        labels = {}
        for key, group in groups.items():
            if isinstance(key, Decimal):
                apart, doubtful = True, key == int(key)  # 1 and 1.0, or the codes 250 and 250.0
            elif GENOTYPE.fullmatch(str(key)):
                mixed = not all(x.isupper() or x.islower() for x in group)
                apart = mixed or all_genotypes
                doubtful = careless if apart else not careless
            else:
                alleles = len(groups) == len(key) == 1  # type: ignore
                apart, doubtful = False, alleles or not all(map(_has_plain_case, group))
            if doubtful and len(group) > 1:
                raise InputError(
                    f"{name!r} has {' and '.join(map(repr, group))}, which may or may not be one "
                    "level; list its levels with --levels, with one of these to merge them or all "
                    "to keep them apart"
                )
            if apart and len(group) > 1:
                self.notes.append(f"in {name!r}, kept {', '.join(map(repr, group))} apart")
            labels |= {x: x if apart else self._usual.setdefault(key, group[0]) for x in group}
        return labels

    def levels(self, labels: Sequence[str]) -> list[Any]:
        """Numbers or truth values if all the labels are, and no two of them are equal."""
        if len(self._groups(labels)) < len(labels):
            return list(labels)
        if all(label.casefold() in TRUTHS for label in labels):
            return [TRUTHS[label.casefold()] for label in labels]
        numbers = [number_in(label, self.separator) for label in labels]
        if None in numbers or any(re.match(r"0\d", label) for label in labels):  # 007 is a code
            return list(labels)
        return [int(x) if x == int(x) else float(x) for x in numbers if x is not None]


def _has_plain_case(text: str) -> bool:
    words = re.findall(r"[^\W\d_]+", text)
    return all(word in (word.lower(), word.upper(), word.title()) for word in words)


def is_alphabetical(labels: Sequence[str]) -> bool:
    """By any of the rules that programs sort with, which differ on case, accents and symbols."""

    def plain(label: str) -> str:
        letters = unicodedata.normalize("NFKD", label.casefold())
        return "".join(x for x in letters if not unicodedata.combining(x))

    keys = [
        str,
        str.casefold,
        lambda label: [(x.isalnum(), x) for x in plain(label)],
        lambda label: [x for x in plain(label) if x.isalnum()],
    ]
    return any(list(labels) == sorted(labels, key=key) for key in keys)
