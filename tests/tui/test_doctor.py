"""`glasschat doctor`"""

import json
import sys
from importlib import metadata

import pytest

from glasschat.engine import diagnosis
from glasschat.engine.service import failures


def findings(result):
    return {line.pop("check"): line for line in map(json.loads, result.out.splitlines())}


def test_it_reports_what_is_in_use(cli, home, model, monkeypatch):
    monkeypatch.setenv("GLASSCHAT_HOME", str(home / "new"))
    result = cli("doctor", "--json")
    found = {name: finding["value"] for name, finding in findings(result).items()}
    assert result.status == 0
    assert f"llvmlite {metadata.version('llvmlite')}" in found["versions"]
    assert sys.version.split()[0] in found["versions"]
    assert found["threads"].startswith(f"{model.backend.threads} of ")
    assert found["conversations"].startswith(str(home / "new" / "conversations.db"))
    assert found["last engine error"] == "none"
    assert not (home / "new" / "conversations.db").exists()

    failures.log_failure("The engine crashed.", "Write", "")
    assert cli("doctor").out.endswith(": The engine crashed.\n")


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ("settings", "not valid TOML"),
        ("instruction set", "GLASSCHAT_ISA"),
        ("gpu", "install glasschat again"),
        ("cache", "is a file"),
    ],
)
def test_a_problem_is_named_and_the_rest_still_shown(cli, home, monkeypatch, check, cause):
    if check == "settings":
        (home / "settings.toml").write_text("theme = ")
    elif check == "instruction set":
        monkeypatch.setenv("GLASSCHAT_ISA", "abacus")
    elif check == "gpu":
        monkeypatch.setattr(diagnosis, "torch", None)
    else:
        (home / "file").touch()
        monkeypatch.setenv("GLASSCHAT_HOME", str(home / "file"))
    result = cli("doctor", "--json")
    found = findings(result)
    assert result.status == 1
    assert not found[check]["ok"]
    assert cause in found[check]["value"]
    assert found["memory"]["ok"]
    assert found["last engine error"]["ok"]
