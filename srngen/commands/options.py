"""The arguments and options that several commands take."""

import re
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from srngen.errors import InputError

if TYPE_CHECKING:
    from srngen.language import Recurrence


class BackendName(StrEnum):
    numpy = "numpy"
    cpu = "cpu"
    cuda = "cuda"


class FloatName(StrEnum):
    float32 = "float32"
    float64 = "float64"


DEFAULT_ARCH, DEFAULT_CPU = "sm_90", "avx2"

Specs = Annotated[list[str], typer.Argument(metavar="SPEC", help="Bundled specs' names, or paths.")]
Sizes = Annotated[
    list[str] | None, typer.Option("--size", metavar="NAME=N", help="Set a size, as in H=64. Repeatable.")
]
Backends = Annotated[
    list[BackendName] | None,
    typer.Option("--backend", metavar="NAME", help="Only numpy, cpu or cuda. Repeatable."),
]
Dtype = Annotated[FloatName, typer.Option(help="The type of all arrays and arithmetic.")]
Arch = Annotated[str, typer.Option(metavar="sm_NN", help="The GPU architecture that the CUDA is for.")]
Strategy = Annotated[str | None, typer.Option(metavar="NAME", help="Force a kind of CUDA loop kernel.")]
Cpu = Annotated[
    str, typer.Option(metavar="NAME", help="The processor that the C is for: avx512, avx2, neon or generic.")
]
Batch = Annotated[
    int, typer.Option(metavar="B", min=1, help="The batch that the C should suit. It runs any other too.")
]
Symbols = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="Take this Input or Static as one-hot symbols. Repeatable."),
]


def parse_sizes(settings: list[str] | None) -> dict[str, int]:
    sizes = {}
    for setting in settings or []:
        if not (parsed := re.fullmatch(r"\s*([^=\s]+)\s*=\s*(\d{1,18})\s*", setting)):
            raise InputError(f"--size takes a name and a positive integer, as in H=64, not {setting!r}.")
        sizes[parsed[1]] = int(parsed[2])
    return sizes


def checked_name(name: str) -> str:
    from srngen.backends.names import identifier

    if name != identifier(name):
        raise InputError(f"--name has to be a plain name in C, such as {identifier(name)}, not {name!r}.")
    return name


def load_sized(names: list[str], settings: list[str] | None) -> list[tuple["Recurrence", dict[str, int]]]:
    """Each spec with its sizes. A size is set in those that have it, and one of them must."""
    from srngen.language import load

    asked = parse_sizes(settings)
    specs = [load(name) for name in dict.fromkeys(names)]
    known = {name for spec in specs for name in spec.dims}
    return [
        (
            spec,
            spec.sizes(
                {name: size for name, size in asked.items() if name in spec.dims or name not in known}
            ),
        )
        for spec in specs
    ]
