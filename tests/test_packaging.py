"""What is shipped. `.ci/try-install` installs and runs it."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent
PARTS = ("tui", "engine", "weights")


def test_the_wheel_is_complete(tmp_path):
    source = tmp_path / "source"
    for part in PARTS:
        shutil.copytree(ROOT / part, source / part, ignore=shutil.ignore_patterns("__pycache__"))
    expected = {f"glasschat/{f.relative_to(source)}" for f in source.rglob("*") if f.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source],
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next((source / "dist").iterdir())) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_every_dependency_is_bounded_and_the_pins_lie_within():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if "==" in line)
    for requirement in map(Requirement, project["dependencies"]):
        assert {bound.operator for bound in requirement.specifier} == {">=", "<"}, requirement
        assert pins[requirement.name.replace("_", "-")] in requirement.specifier, requirement


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the usual index has a small torch")
@pytest.mark.parametrize(
    ("machine", "asks_for_cpu_build"),
    [("plain", True), ("unreachable", True), ("no driver", True), ("gpu", False), ("ci", False)],
)
def test_make_takes_torchs_cpu_build_where_it_can(tmp_path, machine, asks_for_cpu_build):
    def program(name, script):
        (path := tmp_path / "bin" / name).parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    refusal = 'case "$*" in *index-url*) exit 1;; esac' if machine == "unreachable" else ""
    program("python", f'echo "$*" >> "{tmp_path}/calls"\n{refusal}')
    answers = {"gpu": "echo GPU 0: NVIDIA", "no driver": "echo NVIDIA-SMI has failed; exit 9"}
    program("nvidia-smi", answers.get(machine, "exit 127"))
    environment = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    if machine == "ci":
        environment["CI"] = "true"
    command = ["make", f"{tmp_path}/installed", f"VENV={tmp_path}", "PYTHON=true"]
    subprocess.run(command, cwd=ROOT, env=environment, check=True, capture_output=True)
    *earlier, last = (tmp_path / "calls").read_text().splitlines()
    assert [call.endswith("/whl/cpu torch") for call in earlier] == [True] * asks_for_cpu_build
    assert last.endswith("--editable .")
