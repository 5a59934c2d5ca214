"""JAX clamps or drops an index that is out of range, which would silently fit another model."""

from typing import Any

import jax

from .._errors import InputError
from .._solver.compiled import compiled
from .program import Program, stand_in, with_stand_ins
from .steps import Step, equations_within, jax_callers

_INDEXING = ("gather", "scatter", "dynamic_slice", "dynamic_update_slice")
# Functions in these, such as triu_indices and repeat, drop indices of their own making on purpose.
_DROP_THEIR_OWN = {"_src/numpy/lax_numpy.py", "_src/numpy/setops.py"}


def require_indices_in_range(program: Program, example: Any, role: str) -> None:
    """Run the function once, on a table with no ties, with every index checked."""
    positions = tuple(i for i, step in enumerate(program.steps.steps) if _is_checked(step))
    if not positions:
        return
    program, argument = with_stand_ins(program), jax.tree.map(stand_in, example)
    for error in _index_errors(program, argument, positions=positions, quick=True):
        if message := error.get():
            found = message.removeprefix("out-of-bounds indexing ").strip()
            raise InputError(
                f"{role} uses an index that is out of range {found} Indices start at 0"
            )


def _is_checked(step: Step) -> bool:
    indexing = [
        e for e in equations_within(step.equation) if e.primitive.name.startswith(_INDEXING)
    ]
    return bool(indexing) and not any(map(_drops_on_purpose, indexing))


def _drops_on_purpose(equation: Any) -> bool:
    return equation.primitive.name.startswith("scatter") and any(
        file in _DROP_THEIR_OWN and function != "bincount"
        for file, function in jax_callers(equation)
    )


@compiled("positions")
def _index_errors(program: Program, argument: Any, positions: tuple[int, ...]) -> list:
    from jax.experimental import checkify

    read, steps = program.run(argument), [program.steps.steps[i] for i in positions]
    return [
        checkify.checkify(step.apply, checkify.index_checks)(*map(read, step.inputs))[0]
        for step in steps
    ]
