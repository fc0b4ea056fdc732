"""Compiles traced kernels for this processor, once: the machine code is kept in the cache."""

import hashlib
import mmap
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
from llvmlite import binding as llvm

from yolo_deploy.core.errors import UnavailableError
from yolo_deploy.core.files import cache_dir, write_file

_DIGEST_BYTES = 32
_lock = threading.Lock()
_loaded: dict[str, Any] = {}
"""Each kernel's engine, which owns its code. There are a few dozen kernels in all."""


class Processor(NamedTuple):
    lanes: int
    """32-bit numbers in a vector: 16 with AVX-512, 8 with AVX2."""
    vnni: bool

    @property
    def features(self) -> str:
        wide = self.lanes == 16
        names = ["avx2", "fma", *["avx512f", "avx512bw", "avx512dq", "avx512vl"] * wide]
        names += ["avx512vnni" if wide else "avxvnni"] * self.vnni
        return ",".join(f"+{name}" for name in names)


@cache
def processor() -> Processor:
    try:  # Where a security policy forbids this, running a kernel would crash the process.
        mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_WRITE | mmap.PROT_EXEC).close()
    except PermissionError:
        raise UnavailableError("the native runtime may not load machine code here") from None
    has = llvm.get_host_cpu_features()
    for candidate in (Processor(lanes, vnni) for lanes in (16, 8) for vnni in (True, False)):
        if all(has.get(name[1:]) for name in candidate.features.split(",")):
            return candidate
    raise UnavailableError("the native runtime needs an x86-64 processor with AVX2")


def address_of(kernel: Callable[..., str], cpu: Processor, *settings: object) -> int:
    """Where the machine code of `kernel(cpu, *settings)` starts."""
    facts = repr((_sources(), llvmlite.__version__, kernel.__name__, cpu, settings))
    key = hashlib.sha256(facts.encode()).hexdigest()[:32]
    with _lock:
        if key not in _loaded:
            code = _cached(
                cache_dir("kernels") / key, lambda: _compile(kernel(cpu, *settings), cpu)
            )
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(cpu))
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _loaded[key] = engine
        return int(_loaded[key].get_function_address("kernel"))


def _cached(path: Path, make: Callable[[], bytes]) -> bytes:
    """Behind a checksum, since damaged code would crash the process."""
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(code := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return code
    code = make()
    with suppress(OSError):  # A read-only home costs a compilation at each start, and no more.
        write_file(path, hashlib.sha256(code).digest() + code)
    return code


def _compile(text: str, cpu: Processor) -> bytes:
    module, machine = llvm.parse_assembly(text), _machine(cpu)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))


def _machine(cpu: Processor) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # Before LLVM 22, AVX-512 alone does not switch the 512-bit registers on.
    features = cpu.features + ",+evex512" * (cpu.lanes == 16 and llvm.llvm_version_info < (22,))
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine("x86-64-v3", features, opt=2, reloc="pic", jit=True)


@cache
def _sources() -> str:
    paths = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
