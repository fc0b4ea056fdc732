"""What the kernels share: the block product, activations, and reading and writing maps."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from yolo_deploy.core.arrays import Array
from yolo_deploy.graph.layers import Activation
from yolo_deploy.runtimes.native.compiler import Processor
from yolo_deploy.runtimes.native.language import F32, I8, I16, I32, Code, Value, Variables
from yolo_deploy.runtimes.native.records import Map

DEPTH_STEP = 8
"""The bytes of a row that one pass of the innermost loop takes."""
_ROUNDER = 1.5 * 2**23
"""Adding it leaves a float's nearest integer in its lowest bits."""
_EXP2 = (1.0, 0.693151312, 0.24016445, 0.0557999141, 0.00901702896, 0.0018671307)
"""The polynomial nearest to 2 to the power of 0 to 1: within 1e-7."""
_DOWNWARDS, _AS_USUAL = 9, 4
"""AVX-512's codes for rounding."""


class Prefetch(NamedTuple):
    """Brings in the weights that come next while these are in use, `lines` steps in each pass."""

    address: Variables
    step: Value
    lines: int


def accumulate(
    code: Code,
    cpu: Processor,
    sums: Variables,
    rows: Sequence[Value],
    span: tuple[Any, Value],
    weights: Variables,
    ahead: Prefetch,
) -> None:
    """Adds a span of bytes of each row, times the next weights, to `sums` `[rows, vectors]`."""
    for offset in code.loop(*span, DEPTH_STEP):
        block, at = sums.get(), weights.get()
        real, vectors = block[0, 0].real, block.shape[1]
        for _ in range(ahead.lines):
            code.prefetch(ahead.address.get())
            ahead.address.set(ahead.address.get() + ahead.step)
        for word in range(DEPTH_STEP // 4):
            first = word * vectors * code.vector_bytes
            filters = [
                code.load(at + (first + j * code.vector_bytes), block[0, 0].raw.type)
                for j in range(vectors)
            ]
            for i, row in enumerate(rows):
                x = code.spread(code.load(row + offset + 4 * word, F32 if real else I32))
                for j, w in enumerate(filters):
                    block[i, j] = (
                        block[i, j] + x * w if real else _dot(code, cpu, block[i, j], x, w)
                    )
        sums.set(block)
        weights.set(at + DEPTH_STEP // 4 * vectors * code.vector_bytes)


def _dot(code: Code, cpu: Processor, total: Value, x: Value, w: Value) -> Value:
    """`total` plus, in each lane, four unsigned bytes of `x` times four signed ones of `w`."""
    bits, octets = 32 * cpu.lanes, ir.VectorType(I8, 4 * cpu.lanes)
    if cpu.vnni:
        return code.call(f"llvm.x86.avx512.vpdpbusd.{bits}", code.integers, total, x, w)
    name = "llvm.x86.avx512.{}.512" if bits == 512 else "llvm.x86.avx2.{}"
    first, second = ("pmaddubs.w", "pmaddw.d") if bits == 512 else ("pmadd.ub.sw", "pmadd.wd")
    halves = ir.VectorType(I16, 2 * cpu.lanes)
    pairs = code.call(name.format(first), halves, *(v.cast("bitcast", octets) for v in (x, w)))
    added: Value = total + code.call(name.format(second), code.integers, pairs, pairs.like(1))
    return added


def product(matrix: Array, vectors: Sequence[Value]) -> list[Value]:
    """`matrix @ vectors`, without multiplying by 0 or 1."""
    results = []
    for weights in matrix:
        terms = [term for term in zip(weights, vectors, strict=True) if term[0]]
        (weight, total), *others = sorted(terms, key=lambda term: term[0] != 1)
        total = total if weight == 1 else total * weight
        for weight, vector in others:
            term = vector if abs(weight) == 1 else vector * abs(weight)
            total = total + term if weight > 0 else total - term
        results.append(total)
    return results


def activate(code: Code, x: Any, activation: Activation, slope: Value) -> Any:
    """For an array of vectors. NaN comes through."""
    if activation == "silu":
        return x / (_exp2(code, x * -math.log2(math.e)) + 1)
    if activation == "mish":
        grown = _exp2(code, _each(x * math.log2(math.e), lambda v: v.at_most(30)))
        square = grown * (grown + 2)
        return x * (square / (square + 2))
    if activation == "hardswish":
        return x * _each(x * (1 / 6) + 0.5, lambda gate: gate.at_least(0).at_most(1))
    if activation == "leaky":
        return _each(x, lambda v: (v > 0).choose(v, v * slope))
    return x


def _exp2(code: Code, power: Any) -> Any:
    if code.lanes == 16:  # It has an instruction for each half of the job.
        every, usual = code.constant(I16, -1), code.constant(I32, _AS_USUAL)
        down = code.constant(I32, _DOWNWARDS)

        def call(name: str, a: Value, b: Value) -> Value:
            return code.call(
                f"llvm.x86.avx512.mask.{name}.ps.512", code.floats, a, b, a, every, usual
            )

        fraction = _each(power, lambda v: call("reduce", v, down))
        return np.array(
            [call("scalef", *pair) for pair in zip(_series(fraction), power, strict=True)]
        )
    power = _each(power, lambda v: v.at_most(126).at_least(-126))
    whole = _each(power, lambda v: code.call("llvm.floor.v8f32", code.floats, v))
    bits = _each(_series(power - whole), lambda v: v.cast("bitcast", code.integers))
    bits = bits + _each(whole, lambda v: v.cast("fptosi", code.integers) << 23)
    return _each(bits, lambda v: v.cast("bitcast", code.floats))


def _series(fraction: Any) -> Any:
    result = fraction * _EXP2[-1] + _EXP2[-2]
    for coefficient in _EXP2[-3::-1]:
        result = result * fraction + coefficient
    return result


def _each(values: Any, change: Any) -> Any:
    return np.frompyfunc(change, 1, 1)(values)


def read(code: Code, source: Map, addresses: Sequence[Value], mixed: bool) -> Any:
    """A vector of real numbers from each address."""

    def floats() -> Any:
        return np.array([code.load(address, code.floats) for address in addresses])

    if not mixed:
        return floats()
    found = Variables(code, [code.constant(code.floats, 0)] * len(addresses))
    with code.either(source.size < 4) as (narrow, wide):
        with narrow:
            stored = np.array([code.load(a, ir.VectorType(I8, code.lanes)) for a in addresses])
            steps = _each(
                stored, lambda v: v.cast("zext", code.integers).cast("sitofp", code.floats)
            )
            found.set((steps - source.zero) * source.scale)
        with wide:
            found.set(floats())
    return found.get()


def write(code: Code, target: Map, addresses: Sequence[Value], values: Any, mixed: bool) -> None:
    def store(vectors: Any) -> None:
        for address, vector in zip(addresses, vectors, strict=True):
            code.store(address, vector)

    if not mixed:
        return store(values)
    with code.either(target.size < 4) as (narrow, wide):
        with narrow:
            steps = _each(
                values * (1 / target.scale) + target.zero, lambda v: v.at_least(0).at_most(255)
            )
            whole = _each(steps + _ROUNDER, lambda v: v.cast("bitcast", code.integers))
            store(_each(whole, lambda v: v.cast("trunc", ir.VectorType(I8, code.lanes))))
        with wide:
            store(values)
    return None
