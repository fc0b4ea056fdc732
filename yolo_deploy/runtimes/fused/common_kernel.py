"""What several kernels share."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def await_earlier(OVERLAP: tl.constexpr) -> None:
    """An overlapped kernel starts before the previous one ends; it touches no map before this."""
    if OVERLAP:
        gdc_wait()
        gdc_launch_dependents()


@triton.constexpr_function
def stages_for(values: tl.dtype, weights: tl.dtype) -> int | None:
    """Values that are converted reach a product through registers, so their loop is not pipelined.

    Before CUDA 13.3, Hopper's assembler reuses those registers too early (Triton issue 9433).
    """
    return None if values == weights else 1


@triton.jit
def below(index: tl.tensor, LIMIT: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    """`index < LIMIT`, at no cost where whole blocks fill the limit."""
    return tl.full(index.shape, 1, tl.int1) if LIMIT // BLOCK * BLOCK == LIMIT else index < LIMIT
