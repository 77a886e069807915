"""Every compiled kernel of the package is lowered for CUDA, which needs no GPU, and inspected.

The suite already calls every kernel, so `Audit` notes the abstract arguments with which each is
traced. After each test file, the calls that brought anything new are traced again as a GPU would
trace them. This happens only in `make test-all`, which fails if it leaves a kernel out.
"""

import ast
import functools
import hashlib
import importlib
import pkgutil
import re
import sys
import threading
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np

_JIT = jax.jit
_HOST = re.compile(r"custom_call @\w*callback|stablehlo\.(?:infeed|outfeed|send|recv)\b")
_PRODUCT = re.compile(r"stablehlo\.(?:dot_general|dot|convolution)\b.* : \((.*)\) ->.*")


def faults(program):
    """The lines of a StableHLO program that call the host, or that a GPU would round to TF32."""
    found = [f"a host callback: {match[0]}" for match in _HOST.finditer(program)]
    for product in _PRODUCT.finditer(program):
        if "f32" in product[1] and product[0].count("HIGHEST") < 2:
            found.append(f'a float32 product without precision="highest": {product[0]}')
    return found


def _abstract(leaf):
    if not isinstance(leaf, jax.core.Tracer):
        return leaf
    kind = jax.typeof(leaf)
    sharding = kind.sharding if kind.sharding.mesh.size > 1 else None
    return jax.ShapeDtypeStruct(kind.shape, kind.dtype, sharding=sharding, weak_type=kind.weak_type)


def _is_array(leaf):
    return isinstance(leaf, jax.ShapeDtypeStruct)


def _name(function):
    named = getattr(function, "func", function)
    return f"{named.__module__}.{getattr(named, '__qualname__', type(named).__name__)}"


class Call(NamedTuple):
    name: str
    function: Any
    arguments: tuple
    x64: bool
    nested: bool

    def traits(self):
        """The classes, dtypes and options among the arguments, with float32 counted apart."""
        if self.nested:  # its caller is lowered for each of those
            return set()
        found = set()

        def note(node):
            found.add(type(node).__name__)
            return False

        for path, leaf in jax.tree.leaves_with_path(self.arguments, is_leaf=note):
            if _is_array(leaf):
                found.add(str(leaf.dtype))
            elif isinstance(leaf, str | bool | np.dtype) or hasattr(leaf, "__name__"):
                found.add(f"{jax.tree_util.keystr(path)}={getattr(leaf, '__name__', leaf)}")
        single = any("float32" in trait for trait in found)
        return {f"{self.name} {single} {trait}" for trait in found}

    def faults_on_cuda(self):
        leaves, tree = jax.tree.flatten(self.arguments)

        def call(*arrays):
            given = iter(arrays)
            args, kwargs = tree.unflatten([next(given) if _is_array(x) else x for x in leaves])
            return self.function(*args, **kwargs)

        with (
            mock.patch("jax.default_backend", return_value="gpu"),
            jax.enable_x64(self.x64),
            jax.numpy_dtype_promotion("standard"),
            jax.numpy_rank_promotion("allow"),
        ):
            traced = _JIT(call, keep_unused=True).trace(*filter(_is_array, leaves))
            try:
                return faults(traced.lower(lowering_platforms=("cuda",)).as_text())
            except ValueError:
                # A callback can be lowered only for a platform that is present.
                if found := faults(traced.lower().as_text()):
                    return found
                raise


class Audit:
    """The kernels of one package. Processes share what they have checked through `folder`."""

    def __init__(self, package):
        self.package, self.folder = package, None
        self._kernels, self._wrappers, self._calls = set(), {}, []
        self._thread, self._reached = threading.local(), None

    def jit(self, function=None, /, *, _maker=None, **options):
        """A stand-in for `jax.jit`, which changes nothing outside the package."""
        caller = sys._getframe(1)
        maker = _maker or f"{caller.f_globals.get('__name__')}.{caller.f_code.co_name}"
        if function is None:
            return functools.partial(self.jit, _maker=maker, **options)
        if not maker.startswith(f"{self.package}."):
            return _JIT(function, **options)
        if function not in self._wrappers:
            self._wrappers[function] = self._noting(function, maker)
        return _JIT(self._wrappers[function], **options)

    def _noting(self, function, maker):
        name = _name(function)
        self._kernels.add(name)

        @functools.wraps(function)
        def traced(*args, **kwargs):
            depth = getattr(self._thread, "depth", 0)
            self._thread.depth = depth + 1
            try:
                result = function(*args, **kwargs)
            finally:
                self._thread.depth = depth
            if self._reached is not None:
                self._reached |= {name, maker}
            elif not jax.sharding.get_abstract_mesh().manual_axes:
                arguments = jax.tree.map(_abstract, (args, kwargs))
                self._calls.append(Call(name, traced, arguments, jax.enable_x64.value, depth > 0))
            return result

        return traced

    def note_numpy_calls(self, kernel_type):
        """Note the calls that run on NumPy here too, since a GPU would compile them."""
        run, seen = kernel_type._on_numpy, set()

        def abstract(leaf):
            is_array = isinstance(leaf, np.ndarray | np.generic | jax.Array)
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) if is_array else leaf

        def noting(kernel, *args, **kwargs):
            result = run(kernel, *args, **kwargs)  # a call that is refused has nothing to lower
            if (key := (kernel, jax.tree.structure((args, kwargs)))) not in seen:
                seen.add(key)
                function, arguments = kernel._function, jax.tree.map(abstract, (args, kwargs))
                call = Call(_name(function), self._wrappers[function], arguments, True, False)
                self._calls.append(call)
            return result

        kernel_type._on_numpy = noting

    def _marker(self, text):
        return self.folder / hashlib.sha1(text.encode()).hexdigest()

    def check(self):
        """The faults of the kernels traced since the last check. JAX's caches must be empty."""
        calls, self._calls, found = self._calls, [], []
        for call in sorted(calls, key=lambda call: call.nested):
            traits = call.traits() | {call.name}
            if all(self._marker(trait).exists() for trait in traits):
                continue
            self._reached = reached = set()
            try:
                found += [f"{call.name} has {fault}" for fault in call.faults_on_cuda()]
            except jax.errors.UnexpectedTracerError:
                continue  # a user's function closed over a trace that has ended
            finally:
                self._reached = None
            for text in traits | reached:
                self._marker(text).touch()
        return found

    def missed(self):
        """The kernels, and the functions that make kernels, that no process has lowered."""
        root, wanted = importlib.import_module(self.package), set()
        for module in pkgutil.walk_packages(root.__path__, f"{self.package}."):
            source = Path(importlib.import_module(module.name).__file__).read_text("utf-8")
            wanted |= {f"{module.name}.{name}" for name in _makers(ast.parse(source))}
        return sorted(name for name in wanted | self._kernels if not self._marker(name).exists())


def _makers(node, inside=None):
    """The functions that compile something when called, and compilers that `Audit` cannot see."""
    if isinstance(node, ast.Attribute):
        if node.attr in ("filter_jit", "pmap"):
            yield node.attr
        elif node.attr == "jit" and inside:
            yield inside
    body = node.body if isinstance(node, ast.FunctionDef) else []
    for child in ast.iter_child_nodes(node):
        yield from _makers(child, node.name if child in body else inside)


AUDIT = Audit("jbayes")
