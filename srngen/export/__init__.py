"""What srngen writes for people: folders of standalone code, derivations and explanations."""

from srngen.export.build import Build, named_backends
from srngen.export.derivation import GradientEquations
from srngen.export.explanation import explanation
from srngen.export.files import render_folder
from srngen.export.folder import Folder
from srngen.export.trained import read_trained

__all__ = [
    "Build",
    "Folder",
    "GradientEquations",
    "explanation",
    "named_backends",
    "read_trained",
    "render_folder",
]
