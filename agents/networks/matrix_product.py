"""A float32 matrix product for the narrow matrices of small networks, on a CPU.

BLAS first copies both operands into its own layout and zeroes the result, which for these shapes takes as long as the
arithmetic. Here a tile of the result stays in vector registers from its bias to its activation.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...core.arrays import FloatArray
from ...core.jit import subroutine

TILE_ROWS, _TILE_COLUMNS = 6, 16  # 12 of AVX2's 16 registers
_VECTOR, _MASK = ir.VectorType(ir.FloatType(), _TILE_COLUMNS), ir.VectorType(ir.IntType(1), _TILE_COLUMNS)
_ALIGNMENT = ir.IntType(32)(4)


@subroutine
def multiply_add(left: FloatArray, right: FloatArray, addend: FloatArray, floor: Any, result: FloatArray) -> None:
    """Write `maximum(left @ right + addend, floor)` to `result`. A NaN stays a NaN.

    `addend` has one row, or is `result`. Only `left` may have rows that are not contiguous.
    """
    for column in range(0, result.shape[1], _TILE_COLUMNS):
        for row in range(0, result.shape[0], TILE_ROWS):
            _compute_tile(left, right, addend, result, floor, row, column)  # type: ignore[call-arg]


@intrinsic
def _compute_tile(
    typing_context: Any, left: Any, right: Any, addend: Any, result: Any, floor: Any, row: Any, column: Any
) -> Any:
    if any(matrix.dtype != types.float32 for matrix in (left, right, addend, result)):
        return None  # Numba then raises a typing error

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        matrices = [
            context.make_array(array_type)(context, builder, value)
            for array_type, value in zip(signature.args[:4], arguments, strict=False)
        ]
        column_count = builder.sub(builder.extract_value(matrices[3].shape, 1), arguments[6])
        is_full = builder.icmp_signed(">=", column_count, cgutils.intp_t(_TILE_COLUMNS))
        with builder.if_else(is_full, likely=True) as (full_tile, partial_tile):
            with full_tile:
                _emit_tile(builder, matrices, _MASK([1] * _TILE_COLUMNS), *arguments[4:])
            with partial_tile:
                counts = _broadcast(builder, builder.trunc(column_count, ir.IntType(32)))
                mask = builder.icmp_signed("<", counts.type(list(range(_TILE_COLUMNS))), counts)
                _emit_tile(builder, matrices, mask, *arguments[4:])

    return types.void(left, right, addend, result, types.float32, types.intp, types.intp), generate_code


def _emit_tile(builder: Any, matrices: list[Any], mask: Any, floor: Any, first_row: Any, column: Any) -> None:
    """Columns past the end are masked out, and rows past the end repeat the last one."""
    left, right, addend, result = matrices

    def get_address(matrix: Any, row: Any, column: Any) -> Any:
        shape, strides = cgutils.unpack_tuple(builder, matrix.shape), cgutils.unpack_tuple(builder, matrix.strides)
        return cgutils.get_item_pointer2(None, builder, matrix.data, shape, strides, "A", [row, column])

    def clamp_row(matrix: Any, offset: int) -> Any:
        row, end = builder.add(first_row, cgutils.intp_t(offset)), builder.extract_value(matrix.shape, 0)
        return builder.select(builder.icmp_signed("<", row, end), row, builder.sub(end, cgutils.intp_t(1)))

    def load_vector(matrix: Any, row: Any) -> Any:
        arguments = get_address(matrix, row, column), _ALIGNMENT, mask, _VECTOR(None)
        return _call_intrinsic(builder, "masked.load.v16f32.p0", _VECTOR, *arguments)

    sums = [cgutils.alloca_once_value(builder, load_vector(addend, clamp_row(addend, i))) for i in range(TILE_ROWS)]
    rows = [clamp_row(result, offset) for offset in range(TILE_ROWS)]
    with cgutils.for_range(builder, builder.extract_value(left.shape, 1)) as loop:
        factors = load_vector(right, loop.index)
        for row, total in zip(rows, sums, strict=True):
            value = _broadcast(builder, builder.load(get_address(left, row, loop.index)))
            updated = _call_intrinsic(builder, "fmuladd.v16f32", _VECTOR, value, factors, builder.load(total))
            builder.store(updated, total)
    floors = _broadcast(builder, floor)
    for row, total in zip(rows, map(builder.load, sums), strict=True):
        values = builder.select(builder.fcmp_ordered("<", total, floors), floors, total)
        arguments = values, get_address(result, row, column), _ALIGNMENT, mask
        _call_intrinsic(builder, "masked.store.v16f32.p0", ir.VoidType(), *arguments)


def _broadcast(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, _TILE_COLUMNS)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), _TILE_COLUMNS)(None))


def _call_intrinsic(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}"), arguments)
