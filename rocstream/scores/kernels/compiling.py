"""How kernels are compiled and cached."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numba

Array: TypeAlias = Any  # numba's types mean nothing to a type checker

# No kernel allocates or divides by zero, so reference counts and checks would be pure cost.
_compile: Any = partial(numba.njit, error_model="numpy", _nrt=False)
_compile_step = partial(_compile, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)


def kernel(function: Callable[..., Any]) -> Any:
    """A function that its first call compiles, or loads from numba's cache."""
    function.__qualname__ += f"_{_edition(function):08x}"  # this names the files of the cache
    try:
        return _compile(function, cache=True)
    except RuntimeError:  # there is no directory that the cache can be written to
        return _compile(function)


def _edition(function: Callable[..., Any]) -> int:
    """A checksum of a function, and of the steps and numbers that it names.

    numba renews its cache when a kernel's own file changes, but not when another file does.
    """
    code = function.__code__
    values: list[Any] = [*map(function.__globals__.get, code.co_names)]
    named = [
        _edition(value.py_func) if hasattr(value, "py_func") else value
        for value in values
        if hasattr(value, "py_func") or isinstance(value, int | float)
    ]
    return zlib.crc32(repr((code.co_code, code.co_consts, code.co_names, named)).encode())


def step(function: Callable[..., Any]) -> Any:
    """A function that only later kernels call. It is compiled and cached as part of them."""
    return _compile_step(function)


def step_in_any_order(function: Callable[..., Any]) -> Any:
    """A `step` that may reorder its sums, and so take several terms at a time."""
    return _compile_step(function, fastmath={"reassoc", "contract"})


def unchecked(function: Any, *arguments: Any) -> Callable[..., float]:
    """A kernel's code for arguments of just these types, without the cost of checking them."""
    code: Callable[..., float] = function.compile(tuple(map(numba.typeof, arguments)))
    return code
