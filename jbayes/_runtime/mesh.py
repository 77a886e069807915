"""Which devices a call may use, and moving arrays between them and the host.

The caller names devices as JAX programs do: with `jax.set_mesh`, or by passing sharded arrays.
Inside a call no mesh is set and every axis is automatic, so that only `shards` knows of them.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from jbayes._runtime.errors import InputError
from jbayes._runtime.forks import require_threads
from jbayes._runtime.trees import Array, in_trace, is_traced

P = ParamSpec("P")
T = TypeVar("T")

_CHOSEN: contextvars.ContextVar[Mesh | None] = contextvars.ContextVar("mesh", default=None)
_SET: contextvars.ContextVar[Mesh | None] = contextvars.ContextVar("set", default=None)
# Whether a traced call is known to have no sharded argument. JAX's caches take this into account.
_UNSHARDED = jax.make_user_context(default_value=False)
# Processes compare this many entries of each array, to check that they hold the same data.
_COMPARED = 4096
# Entries that differ by less than this, relatively, count as the same.
_ALIKE = 1e-6


def _automatic(mesh: Mesh) -> Mesh:
    return Mesh(mesh.devices, mesh.axis_names)


def _mesh_of(leaf: Any, least: int = 2) -> Any:
    if not isinstance(leaf, jax.Array):
        return None
    mesh = getattr((jax.typeof(leaf) if is_traced(leaf) else leaf).sharding, "mesh", None)
    return mesh if mesh is not None and mesh.size >= least else None


def is_spread(array: Any) -> bool:
    """Whether an array lies on several devices."""
    return _mesh_of(array) is not None


def spans_processes(array: Any) -> bool:
    """Whether part of an array is held only by other processes."""
    if not isinstance(array, jax.Array) or jax.process_count() == 1 or is_traced(array):
        return False
    return not (array.is_fully_addressable or array.is_fully_replicated)


def mesh_for(*arrays: Any) -> Any:
    """The devices that hold any of the arrays, or else those that the caller chose, if several."""
    found = next(filter(None, map(_mesh_of, arrays)), None)
    if in_trace():
        # A trace is cached by the types of its arrays, so nothing else may decide.
        context = jax.sharding.get_abstract_mesh()
        is_own = found is None or found.manual_axes or context.manual_axes or _UNSHARDED.value
        return None if is_own else found
    found = found or _CHOSEN.get()
    return found and _automatic(found)


def fetch(array: Any) -> Array:
    """All of an array on the host, whichever processes hold it. They must all ask."""
    if spans_processes(array):
        with jax.enable_x64(True), jax.set_mesh(None):
            return multihost_utils.process_allgather(array, tiled=True)
    return np.asarray(array)


def fetch_part(array: Any, index: Any) -> Array:
    """`fetch(array[index])`, however the array is sharded."""
    if not isinstance(array, jax.Array):
        return np.asarray(array[index])
    require_threads()
    with jax.enable_x64(True), jax.set_mesh(None):
        return fetch(admit(array)[index])


def first_place(flags: Array) -> tuple[int, ...]:
    """The index of the first true entry, found where the array is."""
    return tuple(map(int, np.unravel_index(int(flags.argmax()), flags.shape)))


def local(tree: T) -> T:
    """A pytree whose arrays are no longer tied to several devices."""

    def one(leaf: Any) -> Any:
        if is_traced(leaf) or not is_spread(leaf):
            return leaf
        if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return jax.random.wrap_key_data(
                jnp.asarray(fetch(jax.random.key_data(leaf))), impl=jax.random.key_impl(leaf)
            )
        return fetch(leaf)

    return jax.tree.map(one, tree)


def admit(leaf: Any) -> Any:
    """One of the caller's arrays: on automatic axes if it is sharded, and otherwise local."""
    if is_traced(leaf) or not _mesh_of(leaf, least=1):
        return leaf
    if not is_spread(leaf):  # JAX holds a mesh of one device to all the rules of explicit axes
        return leaf.addressable_data(0)
    if leaf.is_fully_replicated:
        return local(leaf)
    return jax.device_put(leaf, leaf.sharding.update(mesh=_automatic(leaf.sharding.mesh)))


def from_every_process(array: np.ndarray) -> np.ndarray:
    """The arrays that the processes hold under one name, stacked. They must all ask."""
    return multihost_utils.process_allgather(array)


def require_alike(tree: Any, mesh: Mesh) -> None:
    """Refuse arrays that stand for one value, and yet differ from process to process."""
    if not mesh.is_multi_process:
        return
    marks = [0.0]
    for leaf in jax.tree.leaves(tree):
        if not is_spread(leaf):
            array = leaf if isinstance(leaf, jax.Array) else np.asarray(leaf)
            some = np.asarray(array[:: 1 + len(array) // _COMPARED] if array.ndim else array)
            marks += [array.size, np.nansum(np.abs(some.astype(float)))]
    each = from_every_process(np.array(marks))
    if not np.allclose(each, each[0], _ALIKE, 0):
        raise InputError(
            "Under a mesh that spans processes, each must make the same call with the same "
            "arguments, and these differ. To give each its own rows, join them with "
            "jax.make_array_from_process_local_data."
        )


def _is_tree(value: Any) -> bool:
    # Lists may be long, and flattening a mapping would sort its columns.
    return isinstance(value, jax.Array | eqx.Module)


def _traced(function: Callable[..., T], values: list[Any], mesh: AbstractMesh) -> T:
    """Call with explicit axes made automatic. Results come back replicated."""
    places = [k for k, value in enumerate(values) if is_traced(value)]

    def call(*given: Any) -> T:
        changed = dict(zip(places, given, strict=True))
        return function(*(changed.get(k, value) for k, value in enumerate(values)))

    # Under `vmap` the mesh may be in use for the batch, which no argument shows.
    arrays = (leaf for leaf in jax.tree.leaves(values) if isinstance(leaf, jax.Array))
    unsharded = not any(any(jax.typeof(array).sharding.spec) for array in arrays)
    with jax.sharding.use_abstract_mesh(mesh), _UNSHARDED(unsharded):
        automatic = jax.sharding.auto_axes(call, out_sharding=PartitionSpec())
        return automatic(*(values[k] for k in places))


@contextlib.contextmanager
def _put_aside(mesh: Mesh, *, is_set: bool) -> Iterator[None]:
    """Note a mesh and unset it. One of a single device only chooses that device."""
    device = mesh.devices.item() if mesh.size == 1 else jax.default_device.value
    chosen = _CHOSEN.set(mesh if mesh.size > 1 else None)
    was_set = _SET.set(mesh if is_set else None)
    try:
        with jax.set_mesh(None), jax.default_device(device):
            yield
    finally:
        _CHOSEN.reset(chosen)
        _SET.reset(was_set)


def callers_mesh() -> contextlib.AbstractContextManager[Any]:
    """The mesh that the caller had set, for running the caller's own code inside a call."""
    mesh = _SET.get()
    return jax.set_mesh(mesh) if mesh and not in_trace() else contextlib.nullcontext()


def on_callers_devices(function: Callable[P, T]) -> Callable[P, T]:
    """Run a public call with the caller's mesh noted and put aside, and return arrays on it."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        context = jax.sharding.get_abstract_mesh()
        return _with_meshes(function, args, kwargs, context)

    return run


def _with_meshes(function: Callable[..., T], args: Sequence[Any], kwargs: Any, context: Any) -> T:
    values = [*args, *kwargs.values()]
    held = [a for a in jax.tree.leaves(list(filter(_is_tree, values))) if _mesh_of(a, least=1)]

    def call(*values: Any) -> T:
        given = [jax.tree.map(admit, v) if held and _is_tree(v) else v for v in values]
        return function(*given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True)))

    meshes = [_mesh_of(array, least=1) for array in held if is_traced(array) or not in_trace()]
    mesh = max(meshes, key=lambda mesh: mesh.size, default=None)
    if in_trace():
        mesh = context if not context.empty or mesh is None else mesh.abstract_mesh
        return _traced(call, values, mesh) if mesh.explicit_axes else call(*values)
    mesh = mesh if context.empty else jax.sharding.get_mesh()
    if mesh is None:
        return call(*values)
    with _put_aside(mesh, is_set=not context.empty):
        return jax.tree.map(functools.partial(_hand_back, mesh), call(*values))


def _hand_back(mesh: Mesh, leaf: Any) -> Any:
    if _mesh_of(leaf) != _automatic(mesh):
        return leaf
    return jax.device_put(leaf, NamedSharding(mesh, leaf.sharding.spec))
