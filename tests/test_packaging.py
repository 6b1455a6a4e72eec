"""The wheel holds the whole product, and runs away from the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
PARTS = ("tui", "engine", "weights")


def test_the_wheel_is_complete_and_runs(folder, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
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
        wheel.extractall(site)
    # -S leaves out the hook of the editable install.
    paths = [str(site), sysconfig.get_path("purelib")]
    script = (
        f"import sys; sys.path += {paths}; from glasschat.tui.commands.main import main; main()"
    )
    command = [sys.executable, "-S", "-c", script, "generate", "-m", folder, "--regex", "ok", "hi"]
    assert subprocess.check_output(command, cwd=tmp_path, input=b"") == b"ok\n"
