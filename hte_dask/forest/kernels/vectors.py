"""Short vectors for the kernels, as LLVM's portable vector types.

LLVM maps them to AVX-512, AVX2 or NEON, and gives the same numbers on each. Arithmetic and comparisons
work lane by lane. Offsets count elements from the start of a contiguous array, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Any = extending.intrinsic  # its callers omit the first argument, which its type does not say
_INDEX = ir.IntType(32)


class Vector(types.Type):
    """The Numba type of `count` numbers held in a register."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.count))


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INDEX, len(lanes)), lanes))


def _broadcast(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    lane = context.cast(builder, value, given, vector.dtype)
    single = builder.insert_element(context.get_value_type(vector)(ir.Undefined), lane, _INDEX(0))
    return _shuffle(builder, single, single, [0] * vector.count)


def _address(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), context.get_value_type(vector).as_pointer())


def _define_operator(operation: Any, emit: Callable[..., Any], *, compares: bool = False) -> None:
    """Give vectors a binary operator, whose right side may also be a number."""

    @type_callable(operation)
    def infer(context: Any) -> Any:
        def result(left: Any, right: Any) -> Any:
            if isinstance(left, Vector) and (left == right or isinstance(right, types.Number)):
                return Vector(types.boolean, left.count) if compares else left
            return None

        return result

    @lower_builtin(operation, Vector, Vector)
    @lower_builtin(operation, Vector, types.Number)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, right = signature.args
        return emit(builder, args[0], _broadcast(context, builder, args[1], right, vector))


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        integers = isinstance(left.type.element, ir.IntType)
        return (builder.icmp_unsigned if integers else builder.fcmp_ordered)(symbol, left, right)

    return emit


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_operator(operator.and_, ir.IRBuilder.and_)
_define_operator(operator.eq, _comparison("=="), compares=True)
_define_operator(operator.le, _comparison("<="), compares=True)
_define_operator(operator.ge, _comparison(">="), compares=True)
_define_operator(operator.gt, _comparison(">"), compares=True)


@intrinsic
def short_loop(typing: Any) -> Any:
    """Stop LLVM from unrolling the enclosing loop, which in small nodes only adds mispredicted branches."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
        builder.call(nothing, [], attrs=("convergent", "nounwind"))

    return types.void(), emit


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, offset: Any, count: Any) -> Any:
    """`array.flat[offset : offset + count]`, for a constant count."""
    vector = Vector(array.dtype, count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, vector)
        return builder.load(address, align=1, typ=context.get_value_type(vector))

    return vector(array, offset, count), emit


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write the vector to `array.flat[offset:]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args, vector), align=1)

    return types.void(array, offset, vector), emit


@intrinsic(prefer_literal=True)
def full(typing: Any, count: Any, value: Any) -> Any:
    """A constant count of copies of a number."""
    vector = Vector(types.unliteral(value), count.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast(context, builder, args[1], value, vector)

    return vector(count, value), emit


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """Like `np.where`; `otherwise` may be a number."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], args[1], _broadcast(context, builder, args[2], otherwise, chosen))

    return chosen(mask, chosen, otherwise), emit


@intrinsic
def astype(typing: Any, vector: Any, dtype: Any) -> Any:
    """Unsigned integers, or floats of the other width, as floats."""
    floats = Vector(dtype.instance_type, vector.count)
    widen = "fpext" if floats.dtype == types.float64 else "fptrunc"
    convert = "uitofp" if isinstance(vector.dtype, types.Integer) else widen

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, convert)(args[0], context.get_value_type(floats))

    return floats(vector, dtype), emit


@intrinsic
def repeat_four_times(typing: Any, vector: Any) -> Any:
    """Like `np.tile(vector, 4)`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _shuffle(builder, args[0], args[0], list(range(vector.count)) * 4)

    return Vector(vector.dtype, 4 * vector.count)(vector), emit


@intrinsic
def deinterleave(typing: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """Join four vectors end to end into `v`, and return `v[0::4], v[1::4], v[2::4], v[3::4]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        half, size = first.count // 2, 2 * first.count
        parts = []
        for field in (0, 2):
            pair = [*range(field, size, 4), *range(field + 1, size, 4)]
            front, back = (_shuffle(builder, args[i], args[i + 1], pair) for i in (0, 2))
            for start in (0, half):
                lanes = [*range(start, start + half), *range(start + 2 * half, start + 3 * half)]
                parts.append(_shuffle(builder, front, back, lanes))
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(first, 4)(first, second, third, fourth), emit


@intrinsic
def interleave(typing: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """One long vector of the four first lanes, then the four second lanes, and so on."""
    count = first.count

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        front, back = (_shuffle(builder, args[i], args[i + 1], list(range(2 * count))) for i in (0, 2))
        return _shuffle(builder, front, back, [part * count + i for i in range(count) for part in range(4)])

    return Vector(first.dtype, 4 * count)(first, second, third, fourth), emit


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of float lanes, by halves."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rest, half = args[0], vector.count // 2
        while half:
            low, high = (_shuffle(builder, rest, rest, list(range(i, i + half))) for i in (0, half))
            rest, half = builder.fadd(low, high), half // 2
        return builder.extract_element(rest, _INDEX(0))

    return vector.dtype(vector), emit


@intrinsic
def largest(typing: Any, vector: Any) -> Any:
    """The largest of float32 lanes, none of them negative or NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = ir.VectorType(_INDEX, vector.count)  # such floats are ordered as their bits are
        name = f"llvm.vector.reduce.umax.v{vector.count}i32"
        reduce = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_INDEX, [bits]), name)
        return builder.bitcast(builder.call(reduce, [builder.bitcast(args[0], bits)]), ir.FloatType())

    return types.float32(vector), emit
