"""A table's export, day after day."""

import random
from collections.abc import Iterator
from itertools import count

_NAMES = ("Ada", "Bruno", "Chen", "Dara", "Eshe", "Farid", "Greta", "Hugo", "Ines", "Jun", "Kofi", "Lena")
_TOWNS = ("Leeds", "Porto", "Lyon", "Graz", "Turku", "Gent", "Bari", "Cork", "Brno", "Malmo", "Split")
_STATES = ("new", "paid", "packed", "shipped", "returned")


def _row(number: int, bits: int) -> bytes:
    """About 105 bytes, of which a third are a random id."""
    name, token, bits = _NAMES[bits % 12], f"{bits >> 128:032x}", bits % 2**128 >> 4
    return (
        f"{number},{token},{name},{name.lower()}{bits % 9973}@example.com,{_TOWNS[bits % 11]},{_STATES[bits % 5]},"
        f"{bits % 99991 / 100:.2f},2026-{bits % 12 + 1:02}-{bits % 28 + 1:02}T{bits % 23:02}:{bits % 59:02}:00Z\n"
    ).encode()


def export(day: int, changed: float = 0.01) -> Iterator[bytes]:
    """Yield rows without end. Each day after day 0 rewrites a share of them, picked at random, all but their number."""
    first = random.Random(0)
    days = [random.Random(number) for number in range(1, day + 1)]
    yield b"id,token,name,email,town,state,amount,updated\n"
    for number in count(1):
        bits = first.getrandbits(256)
        for later in days:
            if later.random() < changed:
                bits = later.getrandbits(256)
        yield _row(number, bits)
