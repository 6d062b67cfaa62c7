"""A matrix times rows of lanes, at nearly the rate of BLAS, whose call alone would cost more.

Row i of the product is Σ_j table[i, j] · lanes[j]. Each term of that sum has to wait for the one
before it, so a block of rows is summed side by side, with every running sum in registers.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from riemdask.kernels.compiler import inlined, intrinsic, leaf
from riemdask.kernels.lanes import as_lanes, locate_lanes, read_lanes, vector_of, write_lanes
from riemdask.kernels.views import INT64, View, locate, unpack_integers, unpack_view

# The rows in a block. Ten of AVX2's registers of running sums hide the latency of each; a row
# takes one register in single precision, and two in double.
_TALL_BLOCK = 10
_EVEN_BLOCK = 8
_SHORT_BLOCK = 5
# The arguments of LLVM's prefetch.
_FOR_READING = 0
_KEEP_IN_CACHE = 3
_DATA_CACHE = 1


@leaf
def product(out: View, table: View, lanes: View) -> None:
    """out (m, WIDTH) = table (m, k) @ lanes (k, WIDTH): nearly all of a solve's arithmetic.

    A last block that would overrun the table is moved back, and so computes some rows again.
    Hence `out` must not overlap `lanes`.
    """
    rows = len(table)
    is_single = table.itemsize == 4
    done = 0
    while is_single and rows - done >= _TALL_BLOCK and not _ends_evenly(rows - done):
        _multiply_block(out, table, lanes, done, _TALL_BLOCK)
        done += _TALL_BLOCK
    while is_single and rows >= _EVEN_BLOCK and rows - done > _SHORT_BLOCK:
        _multiply_block(out, table, lanes, min(done, rows - _EVEN_BLOCK), _EVEN_BLOCK)
        done += _EVEN_BLOCK
    while rows >= _SHORT_BLOCK and rows - done > 1:
        _multiply_block(out, table, lanes, min(done, rows - _SHORT_BLOCK), _SHORT_BLOCK)
        done += _SHORT_BLOCK
    for row in range(done, rows):
        _multiply_block(out, table, lanes, row, 1)


@inlined
def _ends_evenly(rows: int) -> bool:
    """Whether a few even blocks cover these rows exactly, which tall ones would not."""
    return rows % _EVEN_BLOCK == 0 and rows < _EVEN_BLOCK * _SHORT_BLOCK


@intrinsic
def _multiply_block(_typing: Any, out: Any, table: Any, lanes: Any, first: Any, height: Any) -> Any:
    """`out[rows] = table[rows] @ lanes` for `height` rows, a constant, from `first` on.

    Python's loops over the rows run while compiling, and leave a copy of their body for each row.
    Only the loop over the columns is a loop in the compiled code.
    """
    if not isinstance(height, types.IntegerLiteral):
        return None  # numba then tries again, with the constant's value
    n_rows = height.literal_value
    number = table.dtype

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        out_view, table_view, lanes_view, first_row, _ = arguments
        start = unpack_integers(context, builder, first_row, first)
        data, sizes = unpack_view(builder, table_view)
        n_columns = sizes[1]
        block = locate(context, builder, data, sizes, start, n_rows)
        *rows, next_block = (
            builder.gep(block, [builder.mul(n_columns, INT64(i))]) for i in range(n_rows + 1)
        )
        sums = [cgutils.alloca_once(builder, vector_of(number), zfill=True) for _ in rows]

        with cgutils.for_range(builder, n_columns) as loop:
            column = loop.index
            source = locate_lanes(context, builder, lanes_view, lanes.dtype, [column])
            values = read_lanes(builder, source)
            # With `n_rows` entries for each column, the whole next block is fetched meanwhile.
            _prefetch(builder, builder.gep(next_block, [builder.mul(column, INT64(n_rows))]))
            for row, running in zip(rows, sums, strict=True):
                entry = builder.load(builder.gep(row, [column]))
                term = builder.fmul(as_lanes(context, builder, entry, number, number), values)
                builder.store(builder.fadd(builder.load(running), term), running)

        target = locate_lanes(context, builder, out_view, out.dtype, start, n_rows)
        for i, running in enumerate(sums):
            write_lanes(builder, builder.load(running), builder.gep(target, [INT64(i)]))

    return types.void(out, table, lanes, first, height), generate


def _prefetch(builder: Any, address: Any) -> None:
    """Ask for memory ahead of its use. It is only a hint, so it may point past an array's end."""
    byte_pointer = ir.IntType(8).as_pointer()
    option = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [byte_pointer, option, option, option])
    prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    options = [option(_FOR_READING), option(_KEEP_IN_CACHE), option(_DATA_CACHE)]
    builder.call(prefetch, [builder.bitcast(address, byte_pointer), *options])
