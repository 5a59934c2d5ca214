"""Read genotypes from their labels."""

import re

import numpy as np

from .._errors import InputError
from .._tables.labels import Labels, Order


def genotype_positions(labels: Labels) -> np.ndarray | None:
    """Where AA, AB, BB, AC, BC, CC, ... lie on the only axis; None if its labels do not say."""
    levels = labels.levels_of(0)
    pairs = [_alleles(str(level)) for level in levels]
    if labels.order(0) == Order.POSITIONAL or not all(pairs):
        return None
    alleles = list(dict.fromkeys(allele for pair in pairs for allele in pair))
    homozygous = any(first == second for first, second in pairs)
    if not homozygous or len(alleles) > len(pairs):
        return None  # abbreviations, such as WT, HE and MM
    places = {frozenset(pair): place for place, pair in enumerate(pairs)}
    if len(places) < len(pairs):
        raise InputError(
            f"among {list(levels)}, two labels name one genotype; give them the same label"
        )
    wanted = [(first, second) for i, second in enumerate(alleles) for first in alleles[: i + 1]]
    if absent := ["/".join(pair) for pair in wanted if frozenset(pair) not in places]:
        raise InputError(
            f"the genotypes {list(levels)} lack {', '.join(absent)}; list every genotype in "
            "levels=, or --levels, even those that nobody has"
        )
    return np.array([places[frozenset(pair)] for pair in wanted])


def _alleles(label: str) -> tuple[str, ...]:
    """The two sides of a separator, or else the two halves; nothing if there are neither."""
    for separator in (r"\s*[/|]\s*", r"[-_:,; ]+"):
        if len(parts := re.split(separator, label)) == 2 and all(parts):
            return tuple(parts)
    half = len(label) // 2
    return () if len(label) % 2 else (label[:half], label[half:])
