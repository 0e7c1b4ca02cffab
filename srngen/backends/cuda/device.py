"""The limits of a GPU that the planner works within."""

from dataclasses import dataclass
from types import ModuleType

from srngen.errors import InputError

WARP = 32
# The same from sm_75 on: for an SM, and for one thread.
REGISTERS, THREAD_REGISTERS = 65536, 255
_OLDEST = 75


@dataclass(frozen=True)
class Device:
    arch: str
    sms: int
    # The most that one block may ask for.
    shared_bytes: int
    # Whether a launch that runs for more than a few seconds is killed, as on a GPU that drives a display.
    watchdog: bool = False

    @staticmethod
    def named(arch: str) -> "Device":
        if arch not in ARCHITECTURES:
            raise InputError(f"Unknown architecture {arch!r}; choose from {', '.join(ARCHITECTURES)}.")
        return ARCHITECTURES[arch]

    @staticmethod
    def probe(cupy: ModuleType, number: int) -> "Device":
        gpu = cupy.cuda.Device(number)
        if int(gpu.compute_capability) < _OLDEST:
            raise InputError(
                f"GPU {number} is sm_{gpu.compute_capability}; srngen needs sm_{_OLDEST} or later."
            )
        limits = gpu.attributes
        return Device(
            f"sm_{gpu.compute_capability}",
            limits["MultiProcessorCount"],
            limits["MaxSharedMemoryPerBlockOptin"],
            bool(limits["KernelExecTimeout"]),
        )


# A common card stands for each architecture: T4, A100, A10, L4, H100, B200 and RTX 5090.
ARCHITECTURES = {
    arch: Device(arch, sms, kibibytes << 10)
    for arch, sms, kibibytes in [
        ("sm_75", 40, 64),
        ("sm_80", 108, 163),
        ("sm_86", 72, 99),
        ("sm_89", 58, 99),
        ("sm_90", 132, 227),
        ("sm_100", 148, 227),
        ("sm_120", 170, 99),
    ]
}


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def next_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def powers_of_two(low: int, high: int) -> list[int]:
    return [1 << n for n in range(high.bit_length()) if 1 << n >= low]
