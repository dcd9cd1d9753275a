"""How large the `bloom` store's filters are, and why their error rate holds however far they grow."""

import math
from typing import NamedTuple

_KEYS_A_PAGE = 220
_MOST_A_PAGE = 255  # on average; the slack keeps a shard with a little over its share in one layer
_GROWTH = 4
_MOST_PAGES = 2**32
_MOST_WIDTH = 10
_FILTERS_A_LOOKUP = 6  # two each in a record's generation and its neighbours

_BYTES_A_PAGE = 64
_ALLOCATOR_SLACK = 1.09


class Layer(NamedTuple):
    before: int
    """How many keys the earlier layers take."""

    first_page: int
    pages: int
    width: int
    """A page stands for 256 ** width bits, and takes this many bytes for each one that is set."""

    @property
    def capacity(self) -> int:
        return self.pages * _MOST_A_PAGE


def layers_for(expected_keys: float, error_rate: float) -> list[Layer]:
    """One filter's layers. The first gets half of its share of the rate, the next a quarter, and so on."""
    layers: list[Layer] = []
    before, first_page, pages = 0, 0, min(math.ceil(expected_keys / _KEYS_A_PAGE), _MOST_PAGES)
    while first_page + pages <= _MOST_PAGES:
        rate = error_rate / _FILTERS_A_LOOKUP / 2 ** (len(layers) + 1)
        layers.append(Layer(before, first_page, pages, min(math.ceil(math.log(_MOST_A_PAGE / rate, 256)), _MOST_WIDTH)))
        before, first_page, pages = before + layers[-1].capacity, first_page + pages, pages * _GROWTH
    return layers


def filter_bytes(layers: list[Layer], keys: int) -> int:
    """Estimate the memory of a filter with this many keys. A page exists only once it has one."""
    total = 0.0
    for layer in layers:
        held = min(max(keys - layer.before, 0), layer.capacity)
        pages = layer.pages * -math.expm1(-held / layer.pages)
        total += held * layer.width * _ALLOCATOR_SLACK + pages * _BYTES_A_PAGE
    return round(total)
