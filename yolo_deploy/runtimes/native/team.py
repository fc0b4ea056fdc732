"""Runs a plan's steps on several threads, without Python in between.

Each thread does its own share of a step's tasks, which keeps a part of the picture in one core's
cache, and then takes what the others have not begun. So a helper that starts late, or never, only
costs speed.
"""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from yolo_deploy.core.arrays import Array
from yolo_deploy.runtimes.native.compiler import Processor, address_of
from yolo_deploy.runtimes.native.language import I8, I32, I64, VOID, WORD, Code, Value, Variables
from yolo_deploy.runtimes.native.plan import Plan
from yolo_deploy.runtimes.native.records import LINE, Step

_SPINS = 200
"""Some microseconds; after them a waiting thread offers its core to others."""
_NO_SUBNORMALS = 0x8040
"""They count as zero, since some processors take a hundred times as long over one."""


class Team:
    def __init__(self, cpu: Processor, threads: int) -> None:
        self._work = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 8)(address_of(work, cpu))
        self._give_way = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value
        self._helpers = ThreadPoolExecutor(max(1, threads - 1), "yolo-deploy-kernel")

    def run(self, plan: Plan, workspace: Array) -> Array:
        """Returns the processor cycles of each step."""
        steps, threads = plan.steps, plan.threads
        counters = np.zeros((len(steps), threads + 1, LINE // WORD), np.int64)

        def join(me: int) -> None:
            """It keeps the plan and the workspace alive, even if the caller is interrupted."""
            maps = workspace.ctypes.data
            scratch = maps + plan.layout.bytes + me * plan.scratch_bytes
            shared = steps.ctypes.data, len(steps), counters.ctypes.data
            self._work(*shared, maps, scratch, me, threads, self._give_way)

        helpers = [self._helpers.submit(join, me) for me in range(1, threads)]
        try:
            join(0)
        finally:
            for helper in helpers:
                helper.cancel()
        return counters[:, 0, 1]

    def close(self) -> None:
        self._helpers.shutdown()


def work(cpu: Processor) -> str:
    code = Code(8, cpu.lanes)
    steps, count, counters, workspace, scratch, me, threads, give_way = code.arguments

    def add(counter: Value, amount: Value) -> Value:
        pointer = code.pointer(counter, I64)
        return Value(code, code.builder.atomic_rmw("add", pointer, amount.raw, "acq_rel"))

    def peek(counter: Value) -> Value:
        return Value(code, code.builder.load_atomic(code.pointer(counter, I64), "acquire", 8))

    def mode(action: str, address: Value) -> None:
        code.call(f"llvm.x86.sse.{action}mxcsr", VOID, Value(code, code.pointer(address, I8)))

    theirs, ours = code.stack(1), code.stack(1)
    mode("st", theirs)
    code.store(ours, code.load(theirs, I32) | _NO_SUBNORMALS)
    mode("ld", ours)
    for index in code.loop(0, count):
        step, finished = code.record(Step, steps, index), counters + index * (threads + 1) * LINE
        mine, began = Variables(code, me.like(0)), code.call("llvm.readcyclecounter", I64)
        for turn in code.loop(0, threads):
            owner = (me + turn) % threads
            first, stop = (step.tasks * edge // threads for edge in (owner, owner + 1))
            begun = finished + (owner + 1) * LINE
            with code.repeat() as while_true:
                while_true(first + peek(begun) < stop)
                while_true((task := first + add(begun, me.like(1))) < stop)
                code.call(step.kernel, VOID, step.arguments, workspace, scratch, task)
                mine.set(mine.get() + 1)
        add(finished, mine.get())
        spins = Variables(code, me.like(0))
        with code.repeat() as while_true:
            while_true(peek(finished) < step.tasks)
            code.call("llvm.x86.sse2.pause", VOID)
            spins.set(spins.get() + 1)
            with code.when(spins.get() > _SPINS):
                code.call(give_way, I32)
        with code.when(me < 1):
            code.store(finished + WORD, code.call("llvm.readcyclecounter", I64) - began)
    mode("ld", theirs)
    return code.finish()
