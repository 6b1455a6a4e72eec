"""Keeps a copy of the working tree that a given version of Python can run.

Usage: copy_source.py FOLDER VERSION. For Python 3.14, lazy imports are imitated.
"""

import re
import subprocess
import sys
from pathlib import Path

LAZY_IMPORT = rb"(?m)^lazy ([\w., ]+(?:\([^)]*\))?)"
FOR_3_14 = {
    LAZY_IMPORT: rb'__import__("lazy_imports").defer(globals(), """\1""")',
    rb'requires-python = ">=3.15"': b'requires-python = ">=3.14"',
}


def source_files():
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, text=True).split("\0")
    return {Path(name) for name in names if Path(name).is_file()}


def main(folder, version):
    files = source_files()
    for file in files:
        content = file.read_bytes()
        if version == "3.14" and file.suffix in (".py", ".toml"):
            for pattern, replacement in FOR_3_14.items():
                content = re.sub(pattern, replacement, content)
        copy = folder / file
        if not copy.exists() or copy.read_bytes() != content:  # so that bytecode stays valid
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
    for copy in list(folder.rglob("*.py")):
        if copy.relative_to(folder) not in files:
            copy.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
