"""Vector types for Numba, so that the CPU kernels read like the equations and still run as SIMD.

`Lanes` is 16 floats, one for each of 16 parents. `Pose` is a 4 x 4 matrix of `Lanes`. Arithmetic
works on both and on numbers, entry by entry. LLVM maps the lanes onto
whatever vectors the processor has. Left to vectorise plain loops, it keeps no sum in a register.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 16

_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(ir.IntType(32), WIDTH)
_FUSABLE = ("contract",)  # the only liberty taken: NaN must still spread
_ROOT_HALF = 0x3F3504F3  # the bits of the square root of 1/2

Vectors = list[Any]  # of LLVM values: 1 for lanes, 16 for a pose
Emit = Callable[..., Vectors]  # from a builder, and the vectors of each argument


class _Block(types.Type):  # type: ignore[misc]
    def __init__(self, entries: int) -> None:
        self.entries = entries
        super().__init__(f"CapsuleBlock{entries}")


@register_model(_Block)
class _BlockModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Block) -> None:
        super().__init__(manager, kind, ir.ArrayType(_FLOATS, kind.entries))


_LANES, _POSE = _Block(1), _Block(16)


def _picked(builder: Any, left: Any, right: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(left, right, _INTEGERS(places))


def _in_every_lane(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
    return _picked(builder, first, first, [0] * WIDTH)


def _unpacked(context: Any, builder: Any, kind: Any, value: Any) -> Vectors:
    if isinstance(kind, _Block):
        return [builder.extract_value(value, entry) for entry in range(kind.entries)]
    return [_in_every_lane(builder, context.cast(builder, value, kind, types.float32))]


def _operation(result: _Block | None = None, named: Any = None) -> Callable[[Emit], Any]:
    """Teach Numba a function of blocks and numbers. By default it returns the largest given."""

    def register(emit: Emit) -> Any:
        def typer(*kinds: Any) -> _Block | None:
            blocks = [kind for kind in kinds if isinstance(kind, _Block)]
            fits = all(isinstance(kind, _Block | types.Number) for kind in kinds)
            if not (fits and (blocks or named is None)):
                return None
            return result or (_POSE if _POSE in blocks else _LANES)

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            # Vectors that spill from the registers must not straddle two cache lines.
            builder.function.attributes.alignstack = 4 * WIDTH
            builder.function.attributes.add("noinline")  # a caller would not keep that alignment
            pairs = zip(signature.args, values, strict=True)
            given = [_unpacked(context, builder, *pair) for pair in pairs]
            if result is None:
                entries = signature.return_type.entries
                given = [vectors * (entries // len(vectors)) for vectors in given]
            return cgutils.pack_array(builder, emit(builder, *given))

        count = emit.__code__.co_argcount - 1
        # Numba reads the typer's signature, which must therefore name each argument.
        typers = [lambda a: typer(a), lambda a, b: typer(a, b), lambda a, b, c: typer(a, b, c)]
        type_callable(named or emit)(lambda context: typers[count - 1])
        for place in range(count if named else 1):
            kinds = [types.Number] * place + [_Block if named else types.Any]
            lower_builtin(named or emit, *kinds, *[types.Any] * (count - place - 1))(lower)
        return emit

    return register


def _entry_by_entry(instruction: str) -> Emit:
    def emit(builder: Any, left: Vectors, right: Vectors) -> Vectors:
        act = getattr(builder, instruction)
        return [act(*pair, flags=_FUSABLE) for pair in zip(left, right, strict=True)]

    return emit


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _operator in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _operation(named=_operator)(_entry_by_entry(_instruction))


def _dot(builder: Any, left: Vectors, right: Vectors, start: Any = None) -> Any:
    products = [builder.fmul(*pair, flags=_FUSABLE) for pair in zip(left, right, strict=True)]
    terms = products if start is None else [start, *products]
    return functools.reduce(functools.partial(builder.fadd, flags=_FUSABLE), terms)


@_operation()
def plus_product(builder: Any, start: Vectors, left: Vectors, right: Vectors) -> Vectors:
    """`start + left @ right`. Adding to -0.0 costs nothing."""
    cells = itertools.product(range(4), range(4))
    return [_dot(builder, left[4 * r : 4 * r + 4], right[c::4], start[4 * r + c]) for r, c in cells]


@_operation(_POSE)
def transposed(builder: Any, pose: Vectors) -> Vectors:
    return [pose[4 * c + r] for r in range(4) for c in range(4)]


@_operation(_LANES)
def lanes_of(builder: Any, number: Vectors) -> Vectors:
    return number


@_operation(_POSE)
def pose_of(builder: Any, number: Vectors) -> Vectors:
    return number * 16


@_operation(_LANES)
def inner(builder: Any, left: Vectors, right: Vectors) -> Vectors:
    """The sum of two poses' products, in four chains, as one would wait on itself."""
    rows = [_dot(builder, left[r : r + 4], right[r : r + 4]) for r in range(0, 16, 4)]
    return [builder.fadd(builder.fadd(*rows[:2]), builder.fadd(*rows[2:]))]


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@_operation()
def larger(builder: Any, left: Vectors, right: Vectors) -> Vectors:
    """`right`, where either is NaN."""
    return [_larger(builder, *pair) for pair in zip(left, right, strict=True)]


def _folded(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Vectors:
    for distance in (8, 4, 2, 1):
        places = [lane ^ distance for lane in range(WIDTH)]
        vector = combine(vector, _picked(builder, vector, vector, places))
    return [vector]


@_operation(_LANES)
def largest_lane(builder: Any, lanes: Vectors) -> Vectors:
    """In every lane."""
    return _folded(builder, lanes[0], functools.partial(_larger, builder))


@_operation(_LANES)
def sum_of_lanes(builder: Any, lanes: Vectors) -> Vectors:
    """In every lane."""
    return _folded(builder, lanes[0], builder.fadd)


@_operation(_LANES)
def sums_of_entries(builder: Any, pose: Vectors) -> Vectors:
    """Lane h is the sum over the lanes of entry h. Each round halves the vectors."""
    for distance in (1, 2, 4, 8):
        own = [lane + WIDTH * bool(lane & distance) for lane in range(WIDTH)]
        other = [place ^ distance for place in own]
        pose = [
            builder.fadd(_picked(builder, *pair, own), _picked(builder, *pair, other))
            for pair in zip(pose[::2], pose[1::2], strict=True)
        ]
    return pose


def _series(builder: Any, x: Any, coefficients: list[float]) -> Any:
    total = _FLOATS(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        product = builder.fmul(total, x, flags=_FUSABLE)
        total = builder.fadd(product, _FLOATS(coefficient), flags=_FUSABLE)
    return total


@_operation(_LANES)
def exp(builder: Any, lanes: Vectors) -> Vectors:
    """For x up to 88. Below -40 it is 0, which keeps slow subnormal numbers out of later sums."""
    x, rounder = lanes[0], 1.5 * 2**23 + 127  # adding it leaves an exponent in the lowest bits
    biased = _series(builder, x, [rounder, 1 / math.log(2)])
    whole = builder.fsub(biased, _FLOATS(rounder))
    rest = x
    for part in (355 / 512, math.log(2) - 355 / 512):  # the first product is exact
        product = builder.fmul(whole, _FLOATS(part), flags=_FUSABLE)
        rest = builder.fsub(rest, product, flags=_FUSABLE)
    power = builder.bitcast(builder.shl(builder.bitcast(biased, _INTEGERS), _INTEGERS(23)), _FLOATS)
    negligible = builder.fcmp_ordered("<", x, _FLOATS(-40.0))
    series = _series(builder, rest, [1 / math.factorial(n) for n in range(8)])
    power, series = (builder.select(negligible, _FLOATS(0.0), each) for each in (power, series))
    return [builder.fmul(power, series)]


def _split(builder: Any, x: Any) -> tuple[Any, Any]:
    """The n, and the m between 0.7 and 1.42, for which x is m 2^n."""
    bits = builder.bitcast(x, _INTEGERS)
    exponent = builder.ashr(builder.sub(bits, _INTEGERS(_ROOT_HALF)), _INTEGERS(23))
    rest = builder.sub(bits, builder.shl(exponent, _INTEGERS(23)))
    return exponent, builder.bitcast(rest, _FLOATS)


@_operation(_LANES)
def sum_of_logs(builder: Any, block: Vectors) -> Vectors:
    """Over the entries, which must be above 0. Their mantissas' product needs one logarithm."""
    exponents, mantissas = zip(*(_split(builder, each) for each in block), strict=True)
    exponent, mantissa = _split(builder, functools.reduce(builder.fmul, mantissas))
    exponent = builder.sitofp(functools.reduce(builder.add, exponents, exponent), _FLOATS)
    one = _FLOATS(1.0)
    ratio = builder.fdiv(builder.fsub(mantissa, one), builder.fadd(mantissa, one))
    series = _series(builder, builder.fmul(ratio, ratio), [2 / n for n in range(1, 11, 2)])
    spoilt = functools.reduce(builder.fadd, block)  # times 0, it passes on NaN and infinity
    factors = [series, _FLOATS(math.log(2)), _FLOATS(0.0)]
    return [_dot(builder, [ratio, exponent, spoilt], factors)]


def _addresses(context: Any, builder: Any, signature: Any, values: Any, count: int, of: Any) -> Any:
    """`count` pointers of a kind, in a row from where `array[index]` starts."""
    (kind, index_kind, *_), (array, index, *_) = signature.args, values
    places = zip(cgutils.unpack_tuple(builder, index), index_kind, strict=True)
    index = [context.cast(builder, *pair, types.intp) for pair in places]
    index += [context.get_constant(types.intp, 0)] * (kind.ndim - len(index))
    array = context.make_array(kind)(context, builder, array)
    first = builder.bitcast(cgutils.get_item_pointer(context, builder, kind, array, index), of)
    return [builder.gep(first, [ir.IntType(32)(place)]) for place in range(count)]


def _reader(result: _Block, stored: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        found = _addresses(context, builder, signature, values, result.entries, stored.as_pointer())
        loaded = [builder.load(address, align=4) for address in found]
        vectors = loaded if stored is _FLOATS else [_in_every_lane(builder, x) for x in loaded]
        return cgutils.pack_array(builder, vectors)

    return intrinsic(lambda typing, array, index: (result(array, index), lower))


# Each takes a C-ordered float32 array and a tuple that indexes its first axes, and checks neither.
lanes_at = _reader(_LANES, _FLOATS)  # of ... x 16
pose_at = _reader(_POSE, _FLOATS)  # of ... x 16 x 16
one_pose_at = _reader(_POSE, ir.FloatType())  # of ... x 16, the same in every lane


@intrinsic  # type: ignore[untyped-decorator]
def put(typing: Any, array: Any, index: Any, block: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        found = _addresses(context, builder, signature, values, block.entries, _FLOATS.as_pointer())
        for address, vector in zip(
            found, _unpacked(context, builder, block, values[2]), strict=True
        ):
            builder.store(vector, address, align=4)
        return context.get_dummy_value()

    return types.none(array, index, block), lower
