"""Recompiles the CPU's scalar functions as CUDA device functions that compute in float32.

Numba types a Python float, and any operation between a float32 and an integer, as float64, which most GPUs run at a
small fraction of their float32 rate. So each function's syntax tree is rewritten: float constants become float32, and
an integer operand is converted to float32 wherever the other operand is a float.
"""

import ast
import builtins
import copy
import functools
import itertools
import math
import operator
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numba_cuda_mlir.cuda
import numpy as np
from numba_cuda_mlir import extending, types

from ..jit import get_python_function

cuda: Any = numba_cuda_mlir.cuda  # its type stubs are incomplete
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: operator.pow},
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Eq: operator.eq, ast.NotEq: operator.ne},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
}
_INVERSE_PI = np.float32(1 / math.pi)
# LLVM still inlines these functions. Inlining them earlier, in Python, takes longer.
_device_function = cuda.jit(device=True, inline="never", annotations_as_signatures=False)


def _convert_operand(value: Any, other: Any) -> Any:
    """In device code, return `value` as float32 if it is a number and `other` is a float, and otherwise unchanged."""


@extending.type_callable(_convert_operand)
def _type_convert_operand(context: Any) -> Callable[[Any, Any], Any]:
    def get_result_type(value: Any, other: Any) -> Any:
        return types.float32 if isinstance(other, types.Float) else value

    return get_result_type


@extending.lower_builtin(_convert_operand, types.Any, types.Any)
def _lower_convert_operand(builder: Any, target: Any, arguments: Any, keywords: Any) -> None:
    source_type, target_type = builder.get_numba_type(arguments[0]), builder.get_numba_type(target)
    builder.store_var(target, builder.lower_cast(source_type, target_type, builder.load_var(arguments[0])))


extending.refresh_registries()


@_device_function
def _compute_square(value: Any) -> Any:
    return value * value


@_device_function
def _compute_sine(angle: Any) -> Any:
    return cuda.libdevice.sinpif(angle * _INVERSE_PI)


@_device_function
def _compute_cosine(angle: Any) -> Any:
    return cuda.libdevice.cospif(angle * _INVERSE_PI)


@_device_function
def _compute_tangent(angle: Any) -> Any:
    return _compute_sine(angle) / _compute_cosine(angle)


@_device_function
def _get_length(array: Any) -> Any:
    return array.shape[0]


_REPLACEMENTS: dict[Any, Any] = {
    **{float: np.float32, np.float64: np.float32, np.sqrt: math.sqrt},
    len: _get_length,  # the compiler's own `len` returns the size of a multidimensional array
    np.uint64: np.int64,  # unsigned indices only help a CPU to vectorise
    **{
        math.sin: _compute_sine,
        math.cos: _compute_cosine,
        math.tan: _compute_tangent,
    },  # the library's versions reduce the angle in float64
}


@functools.cache
def _make_promoting(operation: Callable[[Any, Any], Any]) -> Any:
    def apply_operation(left: Any, right: Any) -> Any:
        return operation(_convert_operand(left, right), _convert_operand(right, left))

    apply_operation.__qualname__ += operation.__name__
    return _device_function(apply_operation)


@functools.cache
def compile_device_function(function: Callable[..., Any]) -> Any:
    """Return the float32 device function for an undecorated function. Its callees are converted recursively."""
    code = function.__code__
    definition = copy.deepcopy(_parse_functions(code.co_filename)[code.co_firstlineno])
    definition.decorator_list, definition.returns, definition.type_params = [], None, []
    for parameter in definition.args.args:
        parameter.annotation = None
    rewriter = _Float32Rewriter(function)
    module = ast.fix_missing_locations(ast.Module([rewriter.visit(definition)], []))
    exec(compile(module, code.co_filename, "exec"), rewriter.namespace)
    converted = rewriter.namespace[definition.name]
    converted.__qualname__ = function.__qualname__
    return _device_function(converted)


@functools.cache
def _parse_functions(path: str) -> dict[int, ast.FunctionDef]:
    """Return a file's function definitions by their first line, which is that of the first decorator."""
    definitions = [node for node in ast.walk(ast.parse(Path(path).read_bytes())) if isinstance(node, ast.FunctionDef)]
    return {(node.decorator_list[0] if node.decorator_list else node).lineno: node for node in definitions}


def _convert_constant(value: Any) -> Any:
    if isinstance(value, float):
        return np.float32(value)
    if type(value) is tuple:
        return tuple(map(_convert_constant, value))
    if isinstance(value, np.ndarray):
        return value.astype(np.float32) if value.dtype == np.float64 else value
    if callee := get_python_function(value):
        return compile_device_function(callee)
    return _REPLACEMENTS.get(value, value) if callable(value) else value


class _Float32Rewriter(ast.NodeTransformer):
    """Rewrites one function, and collects the converted values of its global names in `namespace`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.namespace: dict[str, Any] = {"__name__": function.__module__}
        self._globals, self._locals = vars(builtins) | function.__globals__, function.__code__.co_varnames
        self._counter = itertools.count()
        self._in_index = False

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return self._bind_global(node.value) if isinstance(node.value, float) else node

    def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.AST:
        value = self._resolve_global(node)
        if value is None:
            return self.generic_visit(node)
        return ast.Constant(value) if type(value) is int else self._bind_global(value)

    visit_Attribute = visit_Name

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        node.value, was_in_index, self._in_index = self.visit(node.value), self._in_index, True
        node.slice, self._in_index = self.visit(node.slice), was_in_index
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        current = ast.parse(ast.unparse(node.target), mode="eval").body
        value = ast.copy_location(ast.BinOp(current, node.op, node.value), node)
        return self.visit(ast.copy_location(ast.Assign([node.target], value), node))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Div):
            node.left, node.right = self._make_call(np.float32, node.left), self._make_call(np.float32, node.right)
        elif isinstance(node.op, ast.Pow) and isinstance(node.right, ast.Constant) and node.right.value == 2:
            return self._make_call(_compute_square, node.left)
        elif type(node.op) in _OPERATORS and not self._in_index:
            return self._make_call(_make_promoting(_OPERATORS[type(node.op)]), node.left, node.right)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if not all(type(comparison) in _OPERATORS for comparison in node.ops):
            return node
        comparisons = [
            self._make_call(_make_promoting(_OPERATORS[type(comparison)]), *operands)
            for comparison, operands in zip(node.ops, itertools.pairwise([node.left, *node.comparators]), strict=True)
        ]
        return comparisons[0] if len(comparisons) == 1 else ast.BoolOp(ast.And(), comparisons)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        function = self._resolve_global(node.func)
        self.generic_visit(node)
        if function in (min, max) and len(node.args) > 1:
            return functools.reduce(functools.partial(self._make_call, _make_promoting(function)), node.args)
        if getattr(function, "__module__", None) == "math":
            node.args = [self._make_call(np.float32, argument) for argument in node.args]
        return self._make_call(int, node) if function in (math.floor, math.ceil) else node

    def _resolve_global(self, node: ast.expr) -> Any:
        """Return the value of a global name or of a module's attribute, and None for any other expression."""
        if isinstance(node, ast.Attribute):
            owner = self._resolve_global(node.value)
            return getattr(owner, node.attr) if isinstance(owner, ModuleType) else None
        return self._globals.get(node.id) if isinstance(node, ast.Name) and node.id not in self._locals else None

    def _bind_global(self, value: Any) -> ast.expr:
        self.namespace[name := f"_global_{next(self._counter)}"] = _convert_constant(value)
        return ast.Name(name, ast.Load())

    def _make_call(self, function: Callable[..., Any], *arguments: ast.expr) -> ast.expr:
        return ast.Call(self._bind_global(function), list(arguments), [])
