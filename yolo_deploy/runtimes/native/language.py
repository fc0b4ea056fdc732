"""Just enough of a language to write vector kernels as Python.

A kernel runs once, to be traced: arithmetic on a `Value` emits an instruction, a Python loop is
unrolled, and `Code.loop` emits a real one. Addresses are integers that count bytes. NumPy arrays
of values work elementwise, which interleaves independent chains of instructions.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np
from llvmlite import ir

I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))
F32, F64, VOID = ir.FloatType(), ir.DoubleType(), ir.VoidType()
WORD = 8
"""The bytes of each field of a record."""

Whole: TypeAlias = Annotated[Any, "i8"]
Real: TypeAlias = Annotated[Any, "f8"]
"""A record's fields: numbers when it is packed, and values inside a kernel."""
Record = TypeVar("Record", bound=tuple[Any, ...])

_constant = cache(ir.Constant)


def _arithmetic(integer: str, real: str = "", swapped: bool = False) -> Callable[..., Any]:
    def apply(self: "Value", other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        builder, pair = self.code.builder, [self.raw, self.like(other).raw][:: -1 if swapped else 1]
        if self.real:  # A multiplication and an addition may contract into one instruction.
            return Value(self.code, getattr(builder, real)(*pair, flags=["contract"]))
        return Value(self.code, getattr(builder, integer)(*pair))

    return apply


def _comparison(sign: str) -> Callable[..., "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        builder = self.code.builder
        compare = builder.fcmp_ordered if self.real else builder.icmp_signed
        return Value(self.code, compare(sign, self.raw, self.like(other).raw))

    return apply


class Value:
    def __init__(self, code: "Code", raw: Any) -> None:
        self.code, self.raw = code, raw
        self.real = getattr(raw.type, "element", raw.type) in (F32, F64)

    def like(self, other: Any) -> "Value":
        return other if isinstance(other, Value) else self.code.constant(self.raw.type, other)

    def cast(self, how: str, kind: Any) -> "Value":
        """`how` is one of LLVM's conversions, such as `sext` or `bitcast`."""
        return Value(self.code, getattr(self.code.builder, how)(self.raw, kind))

    def choose(self, if_true: "Value", if_false: Any) -> "Value":
        chosen = self.code.builder.select(self.raw, if_true.raw, if_true.like(if_false).raw)
        return Value(self.code, chosen)

    def at_most(self, limit: Any) -> Any:
        """NaN becomes the limit."""
        return (self < limit).choose(self, limit)

    def at_least(self, limit: Any) -> Any:
        return (self > limit).choose(self, limit)

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", swapped=True)
    __floordiv__, __mod__ = _arithmetic("udiv"), _arithmetic("urem")
    __lshift__, __or__ = _arithmetic("shl"), _arithmetic("or_")
    __lt__, __gt__, __ge__ = _comparison("<"), _comparison(">"), _comparison(">=")


class Variables:
    """An array of values that loops and branches may replace. They end up in registers."""

    def __init__(self, code: "Code", first: Any) -> None:
        first = np.asarray(first, object)
        self._code, self._shape = code, first.shape
        self._slots = [code.slot(value.raw.type) for value in first.flat]
        self.set(first)

    def get(self) -> Any:
        loaded = [Value(self._code, self._code.builder.load(slot)) for slot in self._slots]
        return np.array(loaded, object).reshape(self._shape)[()]

    def set(self, values: Any) -> None:
        for value, slot in zip(np.asarray(values, object).flat, self._slots, strict=True):
            self._code.builder.store(value.raw, slot)


class Code:
    """One function of 64-bit integers, named `kernel`, for vectors of `lanes` 32-bit numbers."""

    def __init__(self, arguments: int, lanes: int) -> None:
        self.module, self.lanes, self.vector_bytes = ir.Module(), lanes, 4 * lanes
        self.floats, self.integers = ir.VectorType(F32, lanes), ir.VectorType(I32, lanes)
        function = ir.Function(self.module, ir.FunctionType(VOID, [I64] * arguments), "kernel")
        self._entry = ir.IRBuilder(function.append_basic_block())
        self.builder = ir.IRBuilder(function.append_basic_block())
        self._entry.position_before(self._entry.branch(self.builder.block))
        self.arguments = [Value(self, argument) for argument in function.args]

    def finish(self) -> str:
        self.builder.ret_void()
        return str(self.module)

    def constant(self, kind: Any, number: float) -> Value:
        real = getattr(kind, "element", kind) in (F32, F64)
        return Value(self, _constant(kind, float(number) if real else int(number)))

    def slot(self, kind: Any, count: int | None = None) -> Any:
        return self._entry.alloca(kind, count)

    def stack(self, words: int) -> Value:
        """The address of some memory of this call's own."""
        return Value(self, self.slot(I64, words)).cast("ptrtoint", I64)

    def pointer(self, address: Value, kind: Any) -> Any:
        return self.builder.inttoptr(address.raw, kind.as_pointer())

    def load(self, address: Value, kind: Any) -> Value:
        return Value(self, self.builder.load(self.pointer(address, kind), align=1))

    def store(self, address: Value, value: Value) -> None:
        self.builder.store(value.raw, self.pointer(address, value.raw.type), align=1)

    def record(self, kind: type[Record], address: Value, index: Any = 0) -> Record:
        """Reads one of the named tuples that `pack` wrote. Its floats come as vectors."""
        address = address + index * WORD * len(kind.__annotations__)
        fields: Iterator[Any] = (
            self.spread(self.load(address + WORD * at, F64).cast("fptrunc", F32))
            if annotation is Real
            else self.load(address + WORD * at, I64)
            for at, annotation in enumerate(kind.__annotations__.values())
        )
        return kind(*fields)

    def spread(self, value: Value) -> Value:
        nothing = ir.Constant(ir.VectorType(value.raw.type, self.lanes), ir.Undefined)
        first = self.builder.insert_element(nothing, value.raw, I32(0))
        return Value(self, self.builder.shuffle_vector(first, nothing, self.integers(None)))

    def call(self, callee: str | Value, kind: Any, *arguments: Value) -> Value:
        """Calls one of LLVM's intrinsics by its name, or a function by its address."""
        signature = ir.FunctionType(kind, [argument.raw.type for argument in arguments])
        if isinstance(callee, Value):
            function = self.pointer(callee, signature)
        else:
            known = self.module.globals.get(callee)
            function = known or ir.Function(self.module, signature, callee)
        return Value(self, self.builder.call(function, [argument.raw for argument in arguments]))

    def prefetch(self, address: Value) -> None:
        """Into the second-level cache."""
        hints = (self.constant(I32, hint) for hint in (0, 2, 1))
        self.call("llvm.prefetch.p0", VOID, Value(self, self.pointer(address, I8)), *hints)

    def loop(self, start: Any, stop: Any, step: Any = 1) -> Iterator[Value]:
        """Like `range`, but it always makes at least one pass."""
        counter = Variables(self, self.constant(I64, 0).like(start))
        with self.repeat() as while_true:
            yield (index := counter.get())
            counter.set(index + step)
            while_true(counter.get() < stop)

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Value], None]]:
        """A loop, which ends wherever the function that it yields is given a false value."""
        builder = self.builder
        body, after = builder.append_basic_block(), builder.append_basic_block()

        def while_true(condition: Value) -> None:
            builder.cbranch(condition.raw, rest := builder.append_basic_block(), after)
            builder.position_at_end(rest)

        builder.branch(body)
        builder.position_at_end(body)
        yield while_true
        builder.branch(body)
        builder.position_at_end(after)

    def when(self, condition: Value) -> Any:
        return self.builder.if_then(condition.raw)

    def either(self, condition: Value) -> Any:
        """Yields two context managers, for true and for false."""
        return self.builder.if_else(condition.raw)


def pack(records: Sequence[tuple[Any, ...]]) -> Any:
    fields = type(records[0]).__annotations__.items()
    return np.array(list(records), [(name, *kind.__metadata__) for name, kind in fields])
