"""`srngen explain`: what srngen makes of a spec."""

from typing import Annotated

import typer

from srngen.commands import options


def explain(
    spec: Annotated[str, typer.Argument(metavar="SPEC", help="A bundled spec's name, or a path.")],
    size: options.Sizes = None,
    backend: options.Backends = None,
    dtype: options.Dtype = options.FloatName.float32,
    arch: options.Arch = options.DEFAULT_ARCH,
    strategy: options.Strategy = None,
    cpu: options.Cpu = options.DEFAULT_CPU,
    symbols: options.Symbols = None,
    batch: options.Batch = 1,
) -> None:
    """Show the gradient equations, the schedule and the kernels."""
    from srngen.export import Build, explanation, named_backends

    backends = named_backends(backend or options.BackendName, cpu, arch, strategy)
    [(recurrence, sizes)] = options.load_sized([spec], size)
    typer.echo(
        explanation(Build(recurrence, sizes, dtype.value, frozenset(symbols or ()), batch), backends),
        nl=False,
    )
