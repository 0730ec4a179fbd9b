"""A bounded cache that threads share without a lock, which a fork could leave held."""

from collections.abc import Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


class Recent(Generic[Key, Item]):
    """Drops the entry used longest ago. In a race an entry is at worst made twice."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: dict[Key, tuple[Item, list[int]]] = {}
        self._clock = 0

    def get(self, key: Key) -> Item | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        self._clock = entry[1][0] = self._clock + 1
        return entry[0]

    def values(self) -> list[Item]:
        return [item for item, _ in self._entries.copy().values()]

    def add(self, key: Key, item: Item) -> Item:
        self._clock += 1
        self._entries[key] = item, [self._clock]
        while len(entries := self._entries.copy()) > self._capacity:
            self._entries.pop(min(entries.items(), key=lambda pair: pair[1][1])[0], None)
        return item
