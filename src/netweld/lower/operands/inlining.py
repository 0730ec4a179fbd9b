"""A tensor's formula in place of the tensor, for a kernel that computes it as it goes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from netweld.dims import Size
from netweld.lower.nodes.context import Context
from netweld.lower.op import Op, buffers_written
from netweld.lower.tensors.layouts import moving_axes, translation
from netweld.program.expression import Expr, load
from netweld.program.view import View

# A longer formula costs more than reading its result does.
_MAX_TERMS = 40


def _spreading(view: View) -> tuple[View, Callable[[View], View]]:
    """The view without its broadcast axes, and what gives them to another view of that shape."""
    shape: list[Size] = [
        n if step != 0 else 1 for n, step in zip(view.shape, view.strides, strict=True)
    ]

    def spread(other: View) -> View:
        strides = (step if n != 1 else 0 for n, step in zip(shape, other.strides, strict=True))
        return replace(other, shape=view.shape, strides=tuple(strides))

    return replace(view, shape=tuple(shape)), spread


def _formula_of(context: Context, view: View) -> Expr | None:
    if context.memory.regions[view.buffer].joined or not context.memory.is_movable(view):
        return None
    writers = [
        item for item in context.items if isinstance(item, Op) and item.output.buffer == view.buffer
    ]
    if len(writers) != 1 or writers[0].work or buffers_written(writers[0]) != {view.buffer}:
        return None
    (writer,), (compact, spread) = writers, _spreading(view)
    translate = translation(writer.output, compact)
    moved = {old: translate(old) for old in writer.formula.views()} if translate else None
    if moved is None or any(new is None or new.blocked is not None for new in moved.values()):
        return None
    return writer.formula.with_views(lambda old: spread(moved[old] or old))


def inlined(context: Context, view: View, axes: Sequence[int]) -> Expr:
    """As `load(view)`, but without loads of computed tensors that vary along all these axes."""

    def expanded(term: Expr) -> Expr:
        view = term.view
        if view is None or term.op != "load":
            return term
        if not all(axis in moving_axes(view) and view.strides[axis] != 0 for axis in axes):
            return term
        return _formula_of(context, view) or term

    formula = load(view)
    while (longer := formula.rewritten(expanded)) is not formula:
        if len(longer.terms()) > _MAX_TERMS:
            break
        formula = longer
    return formula
