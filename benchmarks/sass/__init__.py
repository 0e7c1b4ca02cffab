"""What one step of a CUDA kernel's time loop executes, read from its SASS with no GPU.

The kernel is compiled as CuPy compiles it. Running the integer and predicate instructions of one block gives
each warp's path and shared-memory addresses, and the paths are then replayed on a model of one SM.

The counts are exact unless a branch was guessed. The cycles are a model's estimate, never a speed: the
model has not been compared with hardware.
"""

from benchmarks.sass.compiler import Binary, CompileError, Usage, compile_cuda
from benchmarks.sass.launches import LoopLaunch, loop_launches
from benchmarks.sass.step import Step, analyse

__all__ = [
    "Binary",
    "CompileError",
    "LoopLaunch",
    "Step",
    "Usage",
    "analyse",
    "compile_cuda",
    "loop_launches",
]
