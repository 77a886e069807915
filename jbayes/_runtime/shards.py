"""Running one kernel on every device of a mesh, each on its own part of the data.

A job here is a `functools.partial` of a module-level function. Its positional arguments are
copied to every device and its keywords are static, so a second call compiles nothing.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jbayes._runtime.kernel import kernel
from jbayes._runtime.mesh import is_spread, local, mesh_for, require_alike
from jbayes._runtime.padding import bucket, weighted_rows
from jbayes._runtime.progress import progress_bar
from jbayes._runtime.trees import Array, in_trace, namespace

T = TypeVar("T")

# Data that is not yet on several devices stays on one, unless each would get this many items.
_LEAST_SHARE = 256


def worth_sharing(count: int, *arrays: Any) -> Any:
    """The mesh over which to share `count` rows or cells, or None."""
    mesh = mesh_for(*arrays)
    if mesh is None or (not in_trace() and any(map(is_spread, arrays))):
        return mesh
    return mesh if count >= _LEAST_SHARE * mesh.size else None


def _split_along(axis: int | None, mesh: Any) -> PartitionSpec:
    return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, mesh.axis_names)


def place(tree: T, axis: int | None, mesh: Any, fill: float | None = None) -> T:
    """Arrays split evenly along an axis, or else copied to every device.

    Padding is `fill`, or else repeats the last item.
    """

    def one(array: Array) -> Array:
        array = array if isinstance(array, jax.Array) else np.asarray(array).view()
        if axis is not None and (lacking := -array.shape[axis] % mesh.size):
            widths = [(0, lacking * (k == axis)) for k in range(array.ndim)]
            how = {"mode": "edge"} if fill is None else {"constant_values": fill}
            array = namespace(array).pad(array, widths, **how)
        if in_trace():
            return array
        sharding = NamedSharding(mesh, _split_along(axis, mesh))
        if is_spread(array) or not mesh.is_multi_process:
            return jax.device_put(array, sharding)
        # `device_put` would send the whole array to every process, to compare it.
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(one, tree)


class _Job(NamedTuple):
    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...]
    mesh: Any
    axes: tuple[int | None, ...]  # along which each part is split
    out_axis: int | None  # along which results are joined; None stacks them


@kernel("spec")
def _on_each(shared: tuple[Any, ...], parts: tuple[Any, ...], *, spec: _Job) -> Any:
    def one(shared: tuple[Any, ...], parts: tuple[Any, ...]) -> Any:
        found = spec.function(*shared, parts, **dict(spec.options))
        return found if spec.out_axis is not None else jax.tree.map(lambda a: a[None], found)

    return jax.shard_map(
        one,
        mesh=spec.mesh,
        in_specs=(PartitionSpec(), tuple(_split_along(axis, spec.mesh) for axis in spec.axes)),
        out_specs=_split_along(spec.out_axis or 0, spec.mesh),
        # Loops in the kernels start from zeros, which this check would have marked by hand.
        check_vma=False,
    )(shared, parts)


def _prepared(
    job: Callable[..., T], mesh: Any, axes: Sequence[int | None], out_axis: int | None
) -> Callable[[tuple[Any, ...]], T]:
    bound = functools.partial(job)
    spec = _Job(bound.func, tuple(bound.keywords.items()), mesh, tuple(axes), out_axis)
    return functools.partial(_on_each, place(bound.args, None, mesh), spec=spec)


def _check(job: Callable[..., Any], parts: Sequence[Any], mesh: Any) -> None:
    if not in_trace():
        require_alike((functools.partial(job).args, parts), mesh)


def map_shards(
    job: Callable[[tuple[Any, ...]], T],
    parts: Sequence[Any],
    mesh: Any,
    *,
    axes: Sequence[int | None],
    out_axis: int,
) -> T:
    """`job(parts)`, where it treats the items along the `axes` of the parts independently."""
    _check(job, parts, mesh)
    pairs = list(zip(parts, axes, strict=True))
    length = next(jax.tree.leaves(p)[0].shape[axis] for p, axis in pairs if axis is not None)
    found = _prepared(job, mesh, axes, out_axis)(tuple(place(*pair, mesh) for pair in pairs))
    if length % mesh.size == 0:
        return found
    return jax.tree.map(lambda a: jax.lax.slice_in_dim(a, 0, length, axis=out_axis), found)


def pool_pair(pair: tuple[T, T], *, pool: Callable[[T], T], stack: Any) -> T:
    """One result of two, by a `pool` that takes any number stacked."""
    return pool(jax.tree.map(lambda *both: stack(both), *pair))


def reduce_shards(
    job: Callable[[tuple[Array, ...]], T],
    pool: Callable[[T], T],
    arrays: Sequence[Array],
    mesh: Any,
    *,
    block: int,
) -> T:
    """Pool `job(arrays)` over the devices, which communicate once, at the end.

    The first array holds weights. Rows on the host go out `block` to a device at a time.
    """
    _check(job, arrays, mesh)
    read = _prepared(job, mesh, [0] * len(arrays), None)
    # A device's result already has the first axis along which it will be stacked.
    pair = functools.partial(pool_pair, pool=pool, stack=jnp.concatenate)
    join = _prepared(pair, mesh, (0, 0), None)
    rows, blocks = len(arrays[0]), iter([tuple(arrays)])
    if not in_trace() and not any(map(is_spread, arrays)):
        size = mesh.size * bucket(-(-rows // mesh.size), block)
        starts = progress_bar("reading rows", iterable=range(0, rows, size), unit="block")
        blocks = (weighted_rows(arrays, start, size) for start in starts)
    found = (read((place(weight, 0, mesh, 0), *place(rest, 0, mesh))) for weight, *rest in blocks)
    # Waiting for the block before lets the host work one block ahead, and no further.
    return local(pool(functools.reduce(lambda a, b: join((jax.block_until_ready(a), b)), found)))
