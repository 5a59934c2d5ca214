"""JAX clamps or drops an index that is out of range, which would silently fit another model."""

import functools

import equinox as eqx
import jax
from jax.extend import core
from jaxtyping import PyTree

from .._errors import InputError
from .._runtime.arrays import AnyArray
from .._runtime.per_table import rows_on_host
from .program import Program, stand_in, with_stand_ins
from .steps import Step, equations_within, jax_callers

_INDEXING = ("gather", "scatter", "dynamic_slice", "dynamic_update_slice")
# These functions of JAX's, which triu_indices and others call, drop indices of their own making.
_DROP_THEIR_OWN = {"nonzero", "repeat", "_repeat", "insert", "_unique"}


def require_indices_in_range(program: Program, example: PyTree, role: str) -> None:
    """Run the function once, on a table with no ties, with every index checked."""
    positions = tuple(i for i, step in enumerate(program.steps.steps) if _is_checked(step))
    if not positions:
        return
    checked = _Checked(with_stand_ins(program), positions)
    tables = [stand_in(x)[None] for x in jax.tree.leaves(example)]
    for error in jax.tree.map(lambda x: x[0], rows_on_host(_index_errors, checked)(*tables)):
        if message := error.get():
            found = message.removeprefix("out-of-bounds indexing ").partition(" (`")[0].strip(". ")
            raise InputError(
                f"{role} uses an index that is out of range {found}; indices start at 0, and "
                "one that is meant to be left out must be masked with jnp.where"
            )


def _is_checked(step: Step) -> bool:
    indexing = [
        e for e in equations_within(step.equation) if e.primitive.name.startswith(_INDEXING)
    ]
    return _is_one_hot(step) or bool(indexing) and not any(map(_drops_on_purpose, indexing))


def _drops_on_purpose(equation: core.JaxprEqn) -> bool:
    return equation.primitive.name.startswith("scatter") and any(
        function in _DROP_THEIR_OWN for _, function in jax_callers(equation)
    )


def _is_one_hot(step: Step) -> bool:
    return step.name == "eq" and any(name == "_one_hot" for _, name in jax_callers(step.equation))


class _Checked(eqx.Module):
    program: Program
    positions: tuple[int, ...] = eqx.field(static=True)  # of the steps that index


def _index_errors(checked: _Checked, *tables: AnyArray) -> list:
    from jax.experimental import checkify

    read = checked.program.run(tables)
    steps = [checked.program.steps.steps[i] for i in checked.positions]

    def check(step: Step, *operands: AnyArray) -> list:
        results = step.apply(*operands)
        if _is_one_hot(step):
            checkify.check(results[0].sum() == operands[0].size, "in one_hot")
        return results

    checks = checkify.index_checks | checkify.user_checks
    return [
        checkify.checkify(functools.partial(check, step), checks)(*map(read, step.inputs))[0]
        for step in steps
    ]
