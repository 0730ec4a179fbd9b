"""Tries the same rank of candidate in all layers at once, so that a few compilations do."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from netweld.check.inputs.feeds import FeedMaker
from netweld.errors import NetweldError
from netweld.lower.schedule.choices import Choices, Question
from netweld.lower.schedule.setting import TYPICAL_LENGTH
from netweld.pipeline.assembly import Assembly
from netweld.pipeline.generate import generate
from netweld.pipeline.loading import executable_of
from netweld.pipeline.source import Source
from netweld.pipeline.tuning import winners
from netweld.pipeline.tuning.contest import Contender, time_ratios
from netweld.program.machine import Machine
from netweld.program.script import Signature
from netweld.program.weights import Pack
from netweld.runtime.executable import Executable, WrongAssumptions, WrongSize
from netweld.runtime.variants import Variant
from netweld.shapes import InputShapes, set_input_shapes

# How many candidates follow the favourite, in the order in which the questions are settled.
_RANKS: dict[Question, int] = {"product": 6, "chain": 2, "band": 2}
# A candidate must take at most this share of the time, and then do so in a second contest.
_CLEARLY_FASTER = 0.98
_MOST_ELEMENTS, _MOST_GUESSES = 1 << 22, 12


@dataclass(frozen=True)
class Search:
    source: Source
    machine: Machine
    input_shapes: InputShapes | None
    winograd: bool
    progress: Callable[[str], None]

    def choices(self, *, timing: bool = True) -> Choices:
        """Only layers that have no winner yet are timed."""
        settled = winners.known(self.machine)
        holder = self._compiled(Choices(settled)) if timing else None
        feeds = self._feeds(holder.executable) if holder else None
        if holder is None or feeds is None:
            return Choices(settled)
        for question in _RANKS:
            holder = self._improved(holder, question, feeds)
        winners.keep(self.machine, holder.choices.ranks)
        return Choices({**settled, **holder.choices.ranks})

    def _compiled(self, choices: Choices, known: Sequence[Pack] = ()) -> Contender | None:
        """None if there is nothing to choose, or a trial chooses nothing new."""
        options = self.machine, self.input_shapes, self.winograd, Variant(), _silent
        with Assembly(self.machine) as assembly:
            model = self.source.load()
            generated = generate(
                model, *options, known=known, choices=choices, needs=assembly.needs
            )
            is_new = any(rank != choices.so_far.get(key, 0) for key, rank in choices.ranks.items())
            if not (is_new if choices.trial else choices.ranks):
                return None
            artifact = assembly.finish(*generated, _silent)
        return Contender(choices, executable_of(artifact, self.machine))

    def _improved(self, holder: Contender, question: Question, feeds: dict[str, Any]) -> Contender:
        settled, so_far = holder.choices.settled, holder.choices.ranks
        packs = holder.executable.weights.packs
        best: dict[str, tuple[float, int]] = {}
        for rank in range(1, _RANKS[question] + 1):
            self.progress(f"Tuning each {question}: candidate {rank} of {_RANKS[question]}")
            if trial := self._compiled(Choices(settled, so_far, (question, rank)), packs):
                for layer, ratio in time_ratios(trial, holder, feeds).items():
                    if ratio < best.get(layer, (_CLEARLY_FASTER,))[0]:
                        best[layer] = ratio, trial.choices.ranks[layer]
        found = {layer: rank for layer, (_, rank) in best.items()}
        finalist = self._compiled(Choices(settled, so_far | found), packs) if found else None
        if finalist is None:
            return holder
        ratios = time_ratios(finalist, holder, feeds)
        kept = {layer: n for layer, n in found.items() if ratios.get(layer, 1) < _CLEARLY_FASTER}
        if kept == found:
            return finalist
        return self._compiled(Choices(settled, so_far | kept), packs) or holder

    def _feeds(self, executable: Executable) -> dict[str, Any] | None:
        with suppress(NetweldError):
            for feeds in islice(self._guesses(executable.interface.inputs), _MOST_GUESSES):
                with suppress(NetweldError, WrongAssumptions, WrongSize):
                    executable.run(feeds, None)
                    return feeds
        warnings.warn(
            "the model is not tuned, since it refuses made-up inputs: fix their sizes with "
            "input_shapes",
            stacklevel=2,
        )
        return None

    def _guesses(self, inputs: list[Signature]) -> Iterator[dict[str, Any]]:
        """First at the sizes for which kernels are scheduled."""
        model = self.source.load()
        set_input_shapes(model, self.input_shapes)
        typical = {each.name: _typical(each.shape) for each in inputs if each.shape is not None}
        fits = sum(map(math.prod, typical.values())) <= _MOST_ELEMENTS
        at_typical = FeedMaker(model, typical).candidates(0, {}) if fits else ()
        return chain(islice(at_typical, 3), FeedMaker(model).candidates(0, {}))


def _typical(shape: Sequence[int | str | None]) -> list[int]:
    return [
        size if isinstance(size, int) else 1 if axis == 0 and len(shape) > 1 else TYPICAL_LENGTH
        for axis, size in enumerate(shape)
    ]


def _silent(activity: str) -> None:
    pass
