"""`IOBinding`: inputs that are read, and outputs that are written, where the caller keeps them."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

from netweld.compat.exceptions import RunError
from netweld.compat.session.values import OrtValue, array_at, describe, require_cpu, unwrapped


class IOBinding:
    def __init__(self, session: Any) -> None:
        feedable = [*session.get_inputs(), *session.get_overridable_initializers()]
        self._names = {
            "input": [each.name for each in feedable],
            "output": [each.name for each in session.get_outputs()],
        }
        self._inputs: dict[str, Any] = {}
        # In the order of binding. A place of None leaves the memory to the session.
        self._places: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[self._known("input", name)] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue | None) -> None:
        self._places[self._known("output", name)] = ortvalue
        self._results.pop(name, None)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        if buffer_ptr is None:
            self.bind_ortvalue_output(name, None)
        elif element_type is None or shape is None:
            raise RunError(f"the memory for output {name!r} needs an element_type and a shape")
        else:
            self.bind_ortvalue_output(name, OrtValue(array_at(buffer_ptr, element_type, shape)))

    def get_outputs(self) -> list[OrtValue]:
        return [
            place or self._results.get(name) or OrtValue(None)
            for name, place in self._places.items()
        ]

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [deepcopy(unwrapped(value)) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._places.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """On the CPU nothing is in flight."""

    synchronize_outputs = synchronize_inputs

    def _known(self, kind: str, name: str) -> str:
        if name not in self._names[kind]:
            raise RunError(f"the model has no {kind} {name!r}; it has {self._names[kind]}")
        return name

    def _run(self, run: Callable[[list[str], dict[str, Any]], list[Any]]) -> None:
        """Outputs are written after the run, so one may share its memory with an input."""
        if not self._places:
            raise RunError("no output is bound")
        results = dict(zip(self._places, run(list(self._places), self._inputs), strict=True))
        places = {name: place.numpy() for name, place in self._places.items() if place}
        for name, place in places.items():
            if (found := describe(results[name])) != describe(place):
                raise RunError(f"output {name!r} is {found}, but is bound to {describe(place)}")
        for name, place in places.items():
            place[...] = results.pop(name)
        self._results = {name: OrtValue(result) for name, result in results.items()}
