"""Looks in Hopper's machine code for two known faults of NVIDIA's assembler before CUDA 13.3.

It can overwrite a matrix product's input registers while the product still reads them (Triton issue
9433), and it can leave a product's shared-memory address unset (Triton issue 10486). The first is a
race, which one trial run need not show, and the second can take the whole CUDA context down.
"""

import re
import subprocess
import tempfile
from contextlib import suppress
from typing import Any

import triton

from yolo_deploy.core.files import cache_dir, write_file

_MENDED_PTX = (9, 3)

_INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@!?U?P\d\s+)?(\S+) *(.*?) *;")
_WRITES_NOTHING = re.compile(r"U?[IFHD]SETP|R2P|BAR|WARPSYNC|UTMA|UBLK|NANOSLEEP|FCHK")


def sound(kernel: Any) -> bool:
    """Disassembling takes a while, so a clean kernel is remembered."""
    ptx, receipt = kernel.asm["ptx"], cache_dir("checked") / f"kernel-{kernel.hash}"
    version = tuple(map(int, re.findall(r"\.version (\d+)\.(\d+)", ptx)[0]))
    if "wgmma" not in ptx or version >= _MENDED_PTX or receipt.exists():
        return True
    if faults(dump(kernel, "-sass")):
        return False
    with suppress(OSError):
        write_file(receipt, "")
    return True


def dump(kernel: Any, option: str) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin", buffering=0) as file:
        file.write(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, option, file.name]
        return subprocess.check_output(command, text=True)


def faults(sass: str) -> list[str]:
    """Follows every path, with the inputs of each running group of products and what is set."""
    code = {int(at, 16): rest for at, *rest in _INSTRUCTION.findall(sass)}
    todo: list[tuple[int, tuple[frozenset[str], ...], frozenset[str]]] = [
        (0, (frozenset(),), frozenset())
    ]
    found, seen = set(), set()
    while todo:
        if (state := todo.pop()) in seen:
            continue
        seen.add(state)
        at, reading, defined = state
        guard, operator, operands = code[at]
        written, read = _registers(operator, operands)
        if any(written & group for group in reading):
            found.add(f"{at:x}: {operator} {operands} overwrites an input of a running product")
        if "GMMA" in operator:
            from_registers = re.match(r"R\d+, R(\d+),", operands)
            first = int(re.findall(r"gdesc\[UR(\d+)", operands)[0])
            needed = {f"UR{first + i}" for i in range(2 if from_registers else 0, 4)}
            if not needed <= defined:
                found.add(f"{at:x}: {operator} {operands} reads an address that was never set")
            inputs = _span("R", from_registers[1], 4) if from_registers else set()
            reading = (*reading[:-1], reading[-1] | inputs)
            reading = (*reading[-8:], frozenset()) if "gsb0" in operands else reading
        elif operator == "WARPGROUP.DEPBAR.LE":
            reading = reading[-1 - int(operands.split()[-1], 16) :]
        uniform = {name for name in written if name[0] == "U"}
        defined = defined | uniform if read <= defined else defined - uniform
        if operator.startswith("BRA"):
            todo.append((int(operands.split()[-1], 16), reading, defined))
        if guard or not operator.startswith(("BRA", "EXIT")) or "," in operands:
            todo.append((at + 16, reading, defined))
    return sorted(found)


def _registers(operator: str, operands: str) -> tuple[set[str], set[str]]:
    """All that an instruction writes, and the uniform ones that it reads."""
    parts = [part for part in operands.split(", ") if not re.fullmatch(r"!?U?P[\dT]", part)]
    target = re.fullmatch(r"(U?R)(\d+)", parts[0]) if parts else None
    if not target or _WRITES_NOTHING.match(operator):
        return set(), set()
    four = re.search(r"\.128|^LDSM.*\.4$", operator)
    two = re.search(r"\.64|\.WIDE|^CS2R$|^LDSM.*\.2$", operator)
    read = set(re.findall(r"UR\d+", " ".join(parts[1:])))
    return _span(target[1], target[2], 4 if four else 2 if two else 1), read


def _span(kind: str, first: str, count: int) -> set[str]:
    return {f"{kind}{int(first) + at}" for at in range(count)}
