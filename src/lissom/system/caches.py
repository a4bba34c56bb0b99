"""Which sizes of a processor's caches to believe. Virtual machines may claim anything."""

# By level, the least and the most bytes that one core can really have.
PLAUSIBLE = {1: (16 << 10, 128 << 10), 2: (256 << 10, 3 << 20)}


def plausible(shares: dict[int, int]) -> dict[int, int]:
    return {level: shares[level] for level, (least, most) in PLAUSIBLE.items() if least <= shares.get(level, 0) <= most}
