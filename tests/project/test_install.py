"""Installed, with the checkout gone. Nothing is downloaded: the dependencies are this environment's."""

import shutil
import subprocess

import pytest

from srngen.language.loading import bundled
from tests.support.command import CELL, ROOT, python


def built(kind, source, out):
    python("-m", "build", "--no-isolation", "--skip-dependency-check", f"--{kind}", "--outdir", out, source)
    (archive,) = out.iterdir()
    return archive


def git_url(source):
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-verify", "--message=All"]):
        subprocess.run(["git", *command], cwd=source, check=True, capture_output=True)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_an_install_verifies_and_generates_a_users_spec(tmp_path, kind):
    source, site = tmp_path / "checkout", tmp_path / "site"
    # A checkout on Windows has no symbolic links, so the package may rely on none.
    assert not [path for path in (ROOT / "srngen").rglob("*") if path.is_symlink()]
    shutil.copytree(ROOT / "srngen", source / "srngen", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    requirement = git_url(source) if kind == "git" else built(kind, source, tmp_path / "dist")
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--no-compile"]
    python("-m", "pip", "install", *offline, "--target", site, requirement, cwd=tmp_path, PYTHONPATH="")
    shutil.rmtree(source)

    def run(*arguments):
        return python(*arguments, cwd=tmp_path, PYTHONPATH=str(site)).stdout

    assert run("-c", "import srngen; print(srngen.__file__)").startswith(str(site))
    assert {path.stem for path in site.glob("srngen/specs/*.py")} == set(bundled())
    (tmp_path / "cell.py").write_text(CELL)
    assert ": verified" in run(site / "bin" / "srngen", "verify", "cell.py", "--backend=numpy")
    run(site / "bin" / "srngen", "generate", "cell.py")
    written = {path.suffix for path in tmp_path.glob("generated/cell/*")}
    assert written == {".md", ".py", ".c", ".h", ".cu", ".cuh"}
