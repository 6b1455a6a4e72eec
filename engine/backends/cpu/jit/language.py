"""The little language that kernels are written in.

Running a kernel's Python emits LLVM IR. Plain Python (`range`, `if`, `int`) runs at compile time
and is unrolled; `loop`, `when` and `Value` become code that runs later. A vector always has 16
lanes, which LLVM splits over narrower registers. Nothing is reordered, so sums keep their order.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partialmethod
from numbers import Integral
from typing import Any, NoReturn

from llvmlite import ir

from glasschat.weights.common.system.processor import Abi

LANES = 16
VECTOR_BYTES = 64
I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F16, F32 = ir.HalfType(), ir.FloatType()
ADDRESS, VOID = ir.PointerType(), ir.VoidType()

_builder: ContextVar[Any] = ContextVar("builder")
builder = _builder.get


@dataclass(frozen=True, eq=False)
class Value:
    """A number or a vector of them, known only at run time.

    Integers are signed, and `<`, `//` and `%` mean what they do in Python. `/` is for floats.
    `&`, `|`, `^` and the shifts work on the bits of integers, and `>>` shifts in zeros.
    """

    raw: Any

    @property
    def lanes(self) -> int:
        return int(getattr(self.raw.type, "count", 0))

    @property
    def element(self) -> Any:
        return self.raw.type.element if self.lanes else self.raw.type

    def like(self, other: Operand) -> Value:
        """`other` in this value's type, repeated over the lanes if need be."""
        value = other if isinstance(other, Value) else constant(self.element, other)
        if value.lanes or not self.lanes:
            return value
        if isinstance(other, Value):
            return value.broadcast(self.lanes)
        return constants(self.element, [other] * self.lanes)

    def _binary(self, integer: str | None, real: str | None, other: Operand) -> Value:
        instruction = real if self.element == F32 else integer
        if instruction is None or self.element == F16:
            raise TypeError(f"`{integer or real}` is not for {self.element}: see `Value`")
        return Value(getattr(builder(), instruction)(self.raw, self.like(other).raw))

    def _compare(self, relation: str, other: Operand) -> Value:
        emit = builder().fcmp_ordered if self.element == F32 else builder().icmp_signed
        return Value(emit(relation, self.raw, self.like(other).raw))

    def __floordiv__(self, divisor: Operand) -> Value:
        if self.element == F32 or not (isinstance(divisor, Value) or divisor > 0):
            raise TypeError("`//` and `%` take an integer and a positive divisor")
        if isinstance(divisor, int) and divisor.bit_count() == 1:
            return self.signed_shift(divisor.bit_length() - 1)
        # The instruction rounds toward zero, and Python rounds down.
        return select(self < 0, self - divisor + 1, self)._binary("sdiv", None, divisor)

    def __mod__(self, divisor: Operand) -> Value:
        return self - self // divisor * divisor

    __add__ = __radd__ = partialmethod["Value"](_binary, "add", "fadd")
    __mul__ = __rmul__ = partialmethod["Value"](_binary, "mul", "fmul")
    __sub__ = partialmethod["Value"](_binary, "sub", "fsub")
    __truediv__ = partialmethod["Value"](_binary, None, "fdiv")
    __and__ = partialmethod["Value"](_binary, "and_", None)
    __or__ = partialmethod["Value"](_binary, "or_", None)
    __xor__ = partialmethod["Value"](_binary, "xor", None)
    __lshift__ = partialmethod["Value"](_binary, "shl", None)
    __rshift__ = partialmethod["Value"](_binary, "lshr", None)
    signed_shift = partialmethod["Value"](_binary, "ashr", None)
    __lt__ = partialmethod["Value"](_compare, "<")
    __le__ = partialmethod["Value"](_compare, "<=")
    __gt__ = partialmethod["Value"](_compare, ">")
    __ge__ = partialmethod["Value"](_compare, ">=")
    equals = partialmethod["Value"](_compare, "==")
    differs = partialmethod["Value"](_compare, "!=")

    def __eq__(self, other: object) -> NoReturn:
        raise TypeError("`==` and `!=` would run at compile time: use `equals` or `differs`")

    def __bool__(self) -> bool:
        raise TypeError("a Value is not known at compile time: use `when` or `select`")

    def convert(self, instruction: str, element: Any) -> Value:
        """Apply an LLVM conversion, such as `sitofp` or `zext`, to each lane."""
        target = ir.VectorType(element, self.lanes) if self.lanes else element
        return Value(getattr(builder(), instruction)(self.raw, target))

    def bits_as(self, element: Any) -> Value:
        lanes = self.lanes * size_of(self.element) // size_of(element)
        target = ir.VectorType(element, lanes) if lanes else element
        return Value(builder().bitcast(self.raw, target))

    def shuffle(self, indices: Sequence[int], other: Operand = 0) -> Value:
        """Pick lanes; indices past this vector's end pick from `other`."""
        order = constants(I32, indices)
        return Value(builder().shuffle_vector(self.raw, self.like(other).raw, order.raw))

    def broadcast(self, lanes: int = LANES) -> Value:
        empty = ir.Constant(ir.VectorType(self.element, 1), None)
        return Value(builder().insert_element(empty, self.raw, I32(0))).shuffle([0] * lanes)

    def fold(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Reduce the lanes to one number, pairwise and in a fixed order."""
        if self.lanes == 1:
            return Value(builder().extract_element(self.raw, I32(0)))
        half = self.lanes // 2
        low, high = self.shuffle(range(half)), self.shuffle(range(half, self.lanes))
        return combine(low, high).fold(combine)

    def sum(self) -> Value:
        return self.fold(lambda a, b: a + b)


Operand = Value | float


def size_of(element: Any) -> int:
    return 4 if element == F32 else 2 if element == F16 else int(element.width) // 8


def constant(element: Any, number: float) -> Value:
    if isinstance(element, ir.IntType) and not isinstance(number, Integral):
        raise TypeError(f"{number} is no {element}: convert the value to a float first")
    return Value(ir.Constant(element, float(number) if element == F32 else number))


def constants(element: Any, numbers: Sequence[float]) -> Value:
    lanes = [constant(element, number).raw for number in numbers]
    return Value(ir.Constant(ir.VectorType(element, len(lanes)), lanes))


def splat(element: Any, number: float) -> Value:
    return constants(element, [number] * LANES)


def index(number: Operand) -> Value:
    return number if isinstance(number, Value) else constant(I64, number)


def select(condition: Value, yes: Value, no: Operand) -> Value:
    return Value(builder().select(condition.raw, yes.raw, yes.like(no).raw))


def maximum(a: Value, b: Operand) -> Value:
    """Keeps a NaN in `a`, so that broken weights surface in the logits."""
    return select(a < b, a.like(b), a)


def minimum(a: Value, b: Operand) -> Value:
    return select(a > b, a.like(b), a)


def intrinsic(name: str, result: Any, *arguments: Value) -> Value:
    module, raw = builder().module, [argument.raw for argument in arguments]
    signature = ir.FunctionType(result, [argument.type for argument in raw])
    function = module.globals.get(name) or ir.Function(module, signature, name)
    return Value(builder().call(function, raw))


def square_root(x: Value) -> Value:
    return intrinsic(f"llvm.sqrt.{f'v{x.lanes}' if x.lanes else ''}f32", x.raw.type, x)


def call(address: Value, *arguments: Value) -> None:
    """Call a function of whole numbers, by the convention of the one that is being written."""
    signature = ir.FunctionType(VOID, [I64] * len(arguments))
    function = builder().inttoptr(address.raw, signature.as_pointer())
    raw = [argument.raw for argument in arguments]
    builder().call(function, raw, cconv=builder().function.calling_convention)


@dataclass(frozen=True, eq=False)
class Pointer:
    raw: Any
    element: Any

    @staticmethod
    def to(element: Any, address: Value) -> Pointer:
        return Pointer(builder().inttoptr(address.raw, ADDRESS), element)

    @staticmethod
    def local(element: Any, count: int) -> Pointer:
        """Scratch space on the stack."""
        with builder().goto_entry_block():
            slot = builder().alloca(element, count)
        slot.align, slot.type = VECTOR_BYTES, ADDRESS
        return Pointer(slot, element)

    @property
    def address(self) -> Value:
        return Value(builder().ptrtoint(self.raw, I64))

    def of(self, element: Any) -> Pointer:
        return Pointer(self.raw, element)

    def __add__(self, offset: Operand) -> Pointer:
        moved = builder().gep(self.raw, [index(offset).raw], source_etype=self.element)
        return Pointer(moved, self.element)

    def __getitem__(self, offset: Operand) -> Value:
        return Value(builder().load((self + offset).raw, typ=self.element))

    def __setitem__(self, offset: Operand, value: Value) -> None:
        """Store a number, or a whole vector."""
        builder().store(value.raw, (self + offset).raw, align=size_of(self.element))

    def vector(self, lanes: int) -> Value:
        kind = ir.VectorType(self.element, lanes)
        return Value(builder().load(self.raw, typ=kind, align=size_of(self.element)))

    def load(self, offset: Operand = 0, lanes: int = LANES) -> Value:
        """A vector of `lanes` values, filled up with zeros."""
        value = (self + offset).vector(lanes)
        return value if lanes == LANES else value.shuffle([min(i, lanes) for i in range(LANES)])

    def store(self, offset: Operand, value: Value, lanes: int = LANES) -> None:
        self[offset] = value if lanes == LANES else value.shuffle(range(lanes))

    def prefetch(self, locality: int = 3) -> None:
        options = (constant(I32, option) for option in (0, locality, 1))  # read, …, data
        intrinsic("llvm.prefetch.p0", VOID, Value(self.raw), *options)

    def atomic_load(self) -> Value:
        return Value(builder().load_atomic(self.raw, "seq_cst", 8, typ=self.element))

    def atomic_add(self, amount: Operand) -> Value:
        """Returns the value from before."""
        return Value(builder().atomic_rmw("add", self.raw, index(amount).raw, "seq_cst"))


class Variable:
    """A value that changes inside a loop. It ends up in a register."""

    def __init__(self, initial: Operand) -> None:
        initial = index(initial)
        self._slot = Pointer.local(initial.raw.type, 1)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(builder().load(self._slot.raw, typ=self._slot.element))

    @value.setter
    def value(self, value: Value) -> None:
        builder().store(value.raw, self._slot.raw)


@contextmanager
def when(condition: Value) -> Iterator[None]:
    with builder().if_then(condition.raw):
        yield


@contextmanager
def repeat_while(condition: Callable[[], Value]) -> Iterator[None]:
    test, body, after = (builder().append_basic_block() for _ in range(3))
    builder().branch(test)
    builder().position_at_end(test)
    builder().cbranch(condition().raw, body, after)
    builder().position_at_end(body)
    yield
    builder().branch(test)
    builder().position_at_end(after)


def loop(stop: Operand, start: Operand = 0, step: Operand = 1) -> Iterator[Value]:
    """A run-time `for`. Its body is emitted once."""
    counter = Variable(start)
    with repeat_while(lambda: counter.value < stop):
        yield counter.value
        counter.value += step


def vectors(count: int) -> Iterator[tuple[Value, int]]:
    """Cover `count` values with (offset, lanes): a loop of whole vectors, then the remainder."""
    whole = count - count % LANES
    if whole:
        for offset in loop(whole, step=LANES):
            yield offset, LANES
    if count > whole:
        yield index(whole), count - whole


def define(module: Any, name: str, parameters: int, body: Callable[..., None], abi: Abi) -> None:
    """Add a function of `parameters` whole numbers to `module`."""
    function = ir.Function(module, ir.FunctionType(VOID, [I64] * parameters), name)
    function.calling_convention = abi.calling_convention
    if abi.probes_stack:
        # llvmlite's own `add` takes no attribute that has a value.
        function.attributes.update({'"probe-stack"="inline-asm"'})
    function.attributes.add("nounwind")
    function.attributes.alignstack = VECTOR_BYTES  # or a spilled vector straddles two cache lines
    entry, start = function.append_basic_block(), function.append_basic_block()
    token = _builder.set(ir.IRBuilder(entry))
    try:
        builder().branch(start)
        builder().position_at_end(start)
        body(*map(Value, function.args))
        builder().ret_void()
    finally:
        _builder.reset(token)
