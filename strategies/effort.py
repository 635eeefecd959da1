"""How a campaign divides its walkers among samplers."""

from collections.abc import Mapping, Sequence

LEAST = 0.25  # so that a sampler that was of no use early can show its use later
MEMORY = 0.5  # weight of each earlier round, against the one after it


def efforts(samplers: Sequence[str], yields: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The share of its walkers that each sends out. `yields`: by round, its picks per effort."""
    merits = {}
    for name in samplers:
        past = [(MEMORY**age, r[name]) for age, r in enumerate(reversed(yields)) if name in r]
        if past:
            merits[name] = 1 + sum(w * picks for w, picks in past) / sum(w for w, _ in past)
    best = max(merits.values(), default=1.0)
    return {name: max(LEAST, merits.get(name, best) / best) for name in samplers}
