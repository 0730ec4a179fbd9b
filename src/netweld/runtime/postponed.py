"""The kernels and weights that a script gets only when a size first needs them."""

from array import array
from collections.abc import Callable, Sequence

from netweld.process import forks
from netweld.program.arrays import Array
from netweld.program.script import Needs, Script
from netweld.program.weights import Pack, Postponed, Weights
from netweld.runtime.native import LoadedCode, address_of

# From kernels' texts to object code, and from constants, whose filters lie in packs, to memory.
Supply = Callable[
    [Sequence[bytes], Sequence[Postponed], list[Pack]], tuple[list[bytes], list[Array]]
]


class Stock:
    """`kernels` is the table of addresses that all frames read. What is made stays."""

    def __init__(
        self,
        script: Script,
        objects: list[bytes],
        texts: dict[int, bytes],
        weights: Weights,
        supply: Supply,
    ) -> None:
        self._script, self._texts, self._weights, self._supply = script, texts, weights, supply
        self._lock, self._code = forks.Lock(), list[LoadedCode]()
        self._constants: dict[int, Array] = {}
        self.kernels = array("Q", bytes(8 * len(script.kernels)))
        self._load([n for n in range(len(script.kernels)) if n not in texts], objects)

    @property
    def weight_bytes(self) -> int:
        distinct = {id(each): each.nbytes for each in self._constants.copy().values()}
        return self._weights.nbytes + sum(distinct.values())

    def _load(self, numbers: list[int], objects: list[bytes]) -> None:
        self._code.append(code := LoadedCode(objects))
        for number in numbers:
            self.kernels[number] = code.address(self._script.kernels[number])

    def provide(self, needs: Needs, slots: "array[int]") -> None:
        """Gives a frame what its run is about to use."""
        wanted = [each for each in needs.steps if slots[each.wanted]]
        kernels = sorted({each.kernel for each in wanted})
        constants = sorted({number for each in wanted for number in each.constants})
        if any(self._lacking(kernels, constants)):
            with self._lock:
                self._make(*self._lacking(kernels, constants))
        first = self._script.first_pack + len(self._weights.packs)
        for number in constants:
            slots[first + number] = address_of(self._constants[number])
        for each in wanted:
            slots[each.lacks] = 0

    def _lacking(self, kernels: list[int], constants: list[int]) -> tuple[list[int], list[int]]:
        return (
            [number for number in kernels if not self.kernels[number]],
            [number for number in constants if number not in self._constants],
        )

    def _make(self, kernels: list[int], constants: list[int]) -> None:
        objects, arrays = self._supply(
            [self._texts[number] for number in kernels],
            [self._weights.postponed[number] for number in constants],
            self._weights.packs,
        )
        if kernels:
            self._load(kernels, objects)
        self._constants.update(zip(constants, arrays, strict=True))
