"""How many rows each language gives."""

from collections.abc import Mapping
from fractions import Fraction

from streamdistill.data import draws


def sampling_shares(row_counts: Mapping[str, int], alpha: float, fixed: Mapping[str, float]) -> dict[str, float]:
    """q_i = n_i^α / Σ n_j^α, over what the fixed shares leave."""
    free = {language: count for language, count in row_counts.items() if language not in fixed}
    weights = {language: (count / max(free.values())) ** alpha for language, count in free.items()}
    left, total = 1 - sum(fixed.values()), sum(sorted(weights.values()))
    return {
        language: fixed[language] if language in fixed else left * weights[language] / total for language in row_counts
    }


def rows_drawn(shares: Mapping[str, float], seed: int, total: int) -> dict[str, int]:
    """How many of a run's first `total` rows come from each language.

    This is systematic sampling: each language in turn takes its part of the remaining rows at even intervals, from a
    random offset. Any row is of a language with that language's probability, a rare language is never rounded away,
    and the counts at any step need no record of the steps before it.
    """
    drawn = dict.fromkeys(shares, 0)
    share_left = sum(map(Fraction, shares.values()))
    for language in sorted(shares):
        if share := Fraction(shares[language]):
            offset = Fraction(draws.key("mixture", seed, language), 2**64)
            drawn[language] = int(total * share / share_left + offset)
            total -= drawn[language]
            share_left -= share
    return drawn
