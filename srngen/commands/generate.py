"""`srngen generate`: a folder of code for each spec, which runs without srngen."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from srngen.commands import options
from srngen.errors import InputError
from srngen.writing import folded


def generate(
    specs: options.Specs,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where each spec's folder goes.")] = Path(
        "generated"
    ),
    size: options.Sizes = None,
    backend: options.Backends = None,
    dtype: options.Dtype = options.FloatName.float32,
    arch: options.Arch = options.DEFAULT_ARCH,
    strategy: options.Strategy = None,
    cpu: options.Cpu = options.DEFAULT_CPU,
    symbols: options.Symbols = None,
    batch: options.Batch = 1,
    weights: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Build these trained weights into the C for real time."),
    ] = None,
    check_equations: Annotated[
        bool, typer.Option(help="Refuse weights that were saved from other equations.")
    ] = True,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="Use this for the spec's name in files and symbols."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing; exit with 1 if any file is out of date.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replace files that are not as srngen wrote them.")
    ] = False,
) -> None:
    """Write standalone NumPy, C and CUDA, and the derivation."""
    from srngen.export import Build, Folder, named_backends, read_trained, render_folder

    backends = named_backends(backend or options.BackendName, cpu, arch, strategy)
    if (weights is not None or name is not None) and len(set(specs)) > 1:
        raise InputError(f"--{'name' if weights is None else 'weights'} is for one spec at a time.")
    if weights is not None and backend and options.BackendName.cpu not in backend:
        raise InputError("--weights is for the C; add --backend cpu.")
    folders: dict[str, Folder] = {}
    for spec, sizes in options.load_sized(specs, size):
        build = partial(Build, sizes=sizes, dtype=dtype.value, symbols=symbols or (), batch=batch)
        # The file knows the spec by its own name.
        trained = None if weights is None else read_trained(weights, build(spec), check_equations)
        if name is not None:
            spec = spec.with_fields(name=options.checked_name(name))
        if spec.name in (".", "..") or Path(spec.name).name != spec.name:
            raise InputError(f"A spec named {spec.name!r} cannot have a folder of that name; rename it.")
        if folded(spec.name) in folders:
            raise InputError(f"Two specs are named {spec.name}; rename one, or give each its own --out.")
        if trained and trained.unused:
            typer.echo(f"{weights} also has {', '.join(map(repr, trained.unused))}, which the C leaves out.")
        files = render_folder(build(spec), backends, trained.params if trained else None)
        folders[folded(spec.name)] = Folder(out / spec.name, files, force)

    if check:
        differences = [line for folder in folders.values() for line in folder.differences()]
        typer.echo("\n".join(differences or [f"{folder.path} is up to date." for folder in folders.values()]))
        raise typer.Exit(1 if differences else 0)
    if obstacles := [line for folder in folders.values() for line in folder.obstacles()]:
        advice = "Nothing was written. Move what you want to keep, or pass --force to replace it."
        raise InputError("\n".join([*obstacles, advice]))
    for folder in folders.values():
        removed = folder.write()
        typer.echo(f"Wrote {folder.path}: {', '.join(folder.files)}")
        for line in [
            *(f"Removed {path}, which is not generated now." for path in removed),
            *folder.differences(),
        ]:
            typer.echo(line)
