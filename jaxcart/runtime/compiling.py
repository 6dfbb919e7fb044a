"""``jit`` that forgets the programs used longest ago.

JAX keeps every program that it has compiled. On a CPU each holds hundreds of memory mappings, so a
process that fitted some seventy table shapes would reach Linux's limit on them and crash.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax

_PROGRAMS_PER_FUNCTION = 16


def bounded_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Like ``jax.jit``; static arguments must be passed by keyword."""
    static = options.get("static_argnames", ())

    @functools.lru_cache(_PROGRAMS_PER_FUNCTION)
    def program(*signature: Any) -> Callable[..., Any]:
        @functools.wraps(function)
        def own(*arguments: Any, **named: Any) -> Any:  # JAX's caches end with this object.
            return function(*arguments, **named)

        return jax.jit(own, **options)

    def run(*arguments: Any, **named: Any) -> Any:
        traced = {name: value for name, value in named.items() if name not in static}
        leaves, structure = jax.tree.flatten((arguments, traced))
        kinds = [(getattr(leaf, "shape", ()), getattr(leaf, "dtype", None)) for leaf in leaves]
        return program(structure, *kinds, *map(named.get, static))(*arguments, **named)

    return run
