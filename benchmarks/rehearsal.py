"""Run a job on a CPU as a GPU would, and note its programs, its steps and its downloads."""

import contextlib
import ctypes
import functools
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
from jax._src.array import ArrayImpl

_AS_BUFFER = 20  # The place of `tp_as_buffer` among the words of CPython's type object.


@contextlib.contextmanager
def as_a_gpu(backend="gpu"):
    """Only the vendor's shared-memory kernel cannot run, and has a stand-in."""
    from jaxcart.core.trees.backends.batched.kernels import shared_memory

    with (
        mock.patch.dict(os.environ, JAXCART_BACKEND=backend),
        mock.patch.object(shared_memory, "launch", _sum_pieces),
    ):
        yield


def check_kernel():
    from jaxcart.core.trees.backends.batched.kernels.selection import checked
    from jaxcart.runtime.devices import backend_for

    checked(backend_for(device := jax.devices()[0]), device)


def _sum_pieces(job, pieces, values):
    from jaxcart.core.backend import Backend
    from jaxcart.core.trees.backends.batched.kernels import tiled

    source, spans = job.source, replace(job.spans, start=pieces[0], size=pieces[1] - pieces[0])
    source = replace(
        source,
        stats=replace(source.stats, limbs=() if values is None else (values,)),
        schedule=replace(source.schedule, backend=Backend.CPU_BLOCKS, tile=128),
    )
    return job.accumulate(tiled.count(replace(job, source=source, spans=spans))[-1])


class Program(NamedTuple):
    function: Callable
    options: dict  # Of `jax.jit`.
    arguments: tuple  # With shapes in place of arrays.
    named: dict


@contextlib.contextmanager
def note_programs():
    """The calls of all that is jitted meanwhile. So jaxcart must not have been imported before."""
    programs = {}

    def shape_of(value):
        is_array = isinstance(value, jax.Array | np.ndarray | np.generic)
        return jax.ShapeDtypeStruct(value.shape, value.dtype) if is_array else value

    def noting_jit(function, jit=jax.jit, **options):
        jitted = jit(function, **options)

        @functools.wraps(function)
        def call(*arguments, **named):
            if not isinstance(jax.device_put(0), jax.core.Tracer):
                shapes = jax.tree.map(shape_of, (arguments, named))
                programs[function, repr(shapes)] = Program(function, options, *shapes)
            return jitted(*arguments, **named)

        return call

    with mock.patch.object(jax, "jit", noting_jit):
        yield programs


@dataclass
class Step:
    """One step of the grower."""

    width: str
    block_rows: jax.Array  # Read only later, so that it counts as no download.
    trips: Counter = field(default_factory=Counter)  # By the named scopes of each loop inside.

    @property
    def node_rows(self):
        return np.trim_zeros(np.asarray(self.block_rows))


@contextlib.contextmanager
def note_steps():
    """The steps of the growers that are traced meanwhile. Each named scope holds at most a loop."""
    from jaxcart.core.trees.growing.frontier import Queue

    steps, scopes, unclaimed = [], [], []

    def when_run(note, *arrays):
        jax.debug.callback(note, *arrays, ordered=True)

    @contextlib.contextmanager
    def named_scope(name):
        scopes.append(name)
        unclaimed[:] = [tuple(scopes)] * (len(scopes) > 1)
        yield
        unclaimed.clear()
        scopes.pop()

    def counting(loop, n_before_body):
        def run(*arguments, **options):
            if not unclaimed:
                return loop(*arguments, **options)
            scope, (body, start) = unclaimed.pop(), arguments[n_before_body:]

            def counted(*state):
                when_run(lambda: steps[-1].trips.update([scope]))
                return body(*state)

            return loop(*arguments[:n_before_body], counted, start, **options)

        return run

    def pop(queue, count, pop=Queue.pop):
        (_, nodes, _), width = (found := pop(queue, count)), scopes[0]
        when_run(lambda rows: steps.append(Step(width, rows)), nodes.rows)
        return found

    with (
        mock.patch.object(jax, "named_scope", named_scope),
        mock.patch.object(Queue, "pop", pop),
        mock.patch.object(jax.lax, "while_loop", counting(jax.lax.while_loop, 1)),
        mock.patch.object(jax.lax, "fori_loop", counting(jax.lax.fori_loop, 2)),
    ):
        yield steps
        jax.effects_barrier()


@dataclass
class Downloads:
    """Arrays that are asked for together cost one wait, and one that was read before costs none."""

    waits: int = 0
    n_bytes: int = 0
    _arrived: dict = field(default_factory=dict)  # By id; holding them keeps the ids apart.

    def ask_for(self, arrays):
        new = {id(a): a for a in arrays if isinstance(a, ArrayImpl) and id(a) not in self._arrived}
        self.waits += bool(new)
        self.n_bytes += sum(array.nbytes for array in new.values())
        self._arrived |= new


@contextlib.contextmanager
def count_downloads():
    """Every way in which the host can read a device's array, or wait for it."""
    downloads, value = Downloads(), ArrayImpl._value

    def noting(function):
        def call(arrays):
            downloads.ask_for(jax.tree.leaves(arrays))
            return function(arrays)

        return call

    with (
        _without_buffer_protocol(),
        mock.patch.object(ArrayImpl, "_value", property(noting(value.fget))),
        mock.patch.object(ArrayImpl, "block_until_ready", noting(ArrayImpl.block_until_ready)),
        mock.patch.object(jax, "device_get", noting(jax.device_get)),
        mock.patch.object(jax, "block_until_ready", noting(jax.block_until_ready)),
    ):
        yield downloads


@contextlib.contextmanager
def _without_buffer_protocol():
    """Through that, NumPy reads a CPU's arrays unseen. A GPU's do not offer it."""
    slot = ctypes.c_void_p.from_address(id(ArrayImpl) + _AS_BUFFER * ctypes.sizeof(ctypes.c_void_p))
    functions, slot.value = slot.value, None
    try:
        yield
    finally:
        slot.value = functions
