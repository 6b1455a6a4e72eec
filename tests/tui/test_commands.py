"""The command line, as scripts use it."""

import json
import math
import subprocess
import sys
from pathlib import Path

import pytest

from glasschat.engine import Message
from glasschat.tui.actions import ACTIONS
from tests.support import tiny


@pytest.fixture
def generate(cli, folder):
    return lambda *arguments, **options: cli(
        "generate", "-m", folder, "--seed", 1, "--max-tokens", 30, *arguments, **options
    )


def test_generate_prints_the_documented_lines(generate, model):
    start, *tokens, end = generate("the cat", "--json", "--top", 3, "--top-k", 2).lines
    expected = model.generate([Message("user", "the cat")], seed=1, max_tokens=30, top_k=2)
    assert (
        start.items()
        >= {
            "type": "start",
            "prompt_ids": expected.prompt_ids,
            "dropped_tokens": 0,
            "backend": "cpu",
            "precision": "exact",
            "seed": 1,
        }.items()
    )
    assert [(t["id"], t["text"], t["logprob"]) for t in tokens] == [
        (s.id, s.text, s.logprob) for s in expected
    ]
    assert [c["cut_by"] for c in tokens[0]["top"]][::2] == [None, "top-k"]
    assert sum(c["sampler_probability"] for c in tokens[0]["top"]) == pytest.approx(1)
    assert (end["type"], end["reason"], end["text"]) == ("end", expected.reason, expected.text)
    assert generate("the cat", "--top-k", 2).out == expected.text.removesuffix("\n") + "\n"


def test_text_comes_from_arguments_files_and_pipes(generate, model, tmp_path):
    def read(*arguments, **options):
        return model.tokenizer.decode(
            generate("--json", *arguments, **options).lines[0]["prompt_ids"]
        )

    (file := tmp_path / "a.txt").write_bytes(saved := b"\xef\xbb\xbf a\r\n\r\nb\r \r\n")
    assert read("--raw", "-f", file) == read("--raw", stdin=saved) == " a\n\nb\r \n"
    assert read("--raw", "Sum up:", stdin=b"notes") == "Sum up:\n\nnotes"
    file.write_bytes(
        b'\xef\xbb\xbf[\r\n\r\n{"Role": "System", "content": "S"}, {"role": "user", "content": '
        b'"U"}]'
    )
    assert read("--messages", file) == read("U", "--system", "S")


def test_truncation_is_reported(generate):
    start, *lines = generate(
        "--raw", "--json", "--context", 32, "--ban", "<|im_end|>", "1" * 100
    ).lines
    assert start["dropped_tokens"] + len(start["prompt_ids"]) == 100
    assert (
        next(line for line in lines if line["type"] == "truncated")["dropped_tokens"]
        > start["dropped_tokens"]
    )
    full = generate("--json", "--context", 32, "--ban", "<|im_end|>", "hi")
    assert (full.lines[-1]["reason"], "filled the context window" in full.err) == ("length", True)


@pytest.mark.parametrize(
    ("arguments", "stdin", "status", "message"),
    [
        ([], b"", 2, "prompt is empty"),
        (["  "], b"", 2, "prompt is empty"),
        ([], "hello".encode("utf-16"), 2, "not UTF-8"),
        ([], "café".encode("cp1252"), 2, "not UTF-8"),
        (["\udce9"], b"", 2, "not valid UTF-8"),
        ([], b"a" * (5 << 20), 2, "larger than 4 MB"),
        (["-f", "absent.txt"], b"", 2, "Cannot read absent.txt"),
        (["hi", "--top-p", 2], b"", 2, "top-p must be a number from 0 to 1"),
        (["hi", "--top-p", "lots"], b"", 2, "not a valid float"),
        (["hi", "--nonsense"], b"", 2, "No such option"),
        (["--messages", "-"], b"[" * 100_000, 2, "nested too deeply"),
        (["--messages", "-"], b'[{"role": "robot", "content": ""}]', 2, "Message 1"),
        (["1" * 2000], b"", 2, "holds 1,024"),
        (["hi", "-m", "./no/such/folder"], b"", 1, "is not a folder"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_gets_one_line_and_the_right_status(generate, arguments, stdin, status, message):
    result = generate(*arguments, stdin=stdin)
    assert (result.status, result.out) == (status, "")
    assert [message in line for line in result.err.splitlines() if not line.endswith("…")] == [True]


def test_tokenize_score_bench_and_inspect(cli, folder, model):
    def run(*arguments):
        assert cli(*arguments, "-m", folder).out
        return cli(*arguments, "-m", folder, "--json").lines

    ids = model.document("the cat sat")
    assert run("tokenize", "the cat sat") == [
        {"type": "token", "id": i, "text": t}
        for i, t in zip(ids, ["the", " cat", " sat"], strict=True)
    ]
    *tokens, end = run("score", "the cat sat")
    expected = tiny.reference_logprobs(tiny.reference(folder), ids)[[0, 1], ids[1:]]
    assert [token["logprob"] for token in tokens] == pytest.approx(expected, abs=1e-3)
    assert end == {"type": "end", "perplexity": pytest.approx(math.exp(-expected.mean()), rel=1e-3)}
    (attention,) = run("inspect", "attention", "the cat sat", "--layer", 1, "--head", 2)
    assert (attention["ids"], attention["weights"][0]) == (ids, [1, 0, 0])
    assert [line["layer"] for line in run("inspect", "lens", "the cat")] == [0, 1, 2, 3]
    assert [set(line) for line in run("inspect", "neighbours", "cat - dog")] == [
        {"id", "text", "similarity"}
    ] * 10
    (speed,) = run("bench", "--prompt-tokens", 8, "--new-tokens", 4, "--depth", 130)
    assert speed["prefill_tokens_per_second"] > 0 < speed["decode_tokens_per_second"]


def test_converted_copies_can_be_listed_and_pruned(cli, folder, tmp_path):
    cli(
        "generate",
        "-m",
        tiny.copy(folder, tmp_path / "prunable"),
        "--precision",
        "q4",
        "--max-tokens",
        1,
        "hi",
    )
    assert "prunable" in cli("models", "converted").out
    cli("models", "prune", "prunable")
    assert "prunable" not in cli("models", "converted").out


def test_settings_apply_in_order_however_the_file_was_saved(cli, folder, home):
    settings = (
        f'model = "{folder}"\n\n'
        "[defaults]\n"
        "max-tokens = 5\n"
        "seed = 1\n"
        f'[models."{folder}"]\n'
        "Seed = 2\n"
    )
    (home / "settings.toml").write_bytes(b"\xef\xbb\xbf" + settings.replace("\n", "\r\n").encode())
    lines = cli("generate", "hi", "--json").lines
    assert (lines[0]["seed"], len(lines)) == (2, 7)
    assert cli("generate", "hi", "--json", "--seed", 0).lines[0]["seed"] == 0


@pytest.mark.parametrize(
    "content",
    [
        "\n\nmodel = ",
        "\n[defaults]\ntemperature = -1",
        "\n[defaults]\ncolour = 1",
        "\n\ntemperature = 1",
        '[defaults]\n\nthreads = "2"',
        '[defaults]\n[models.x]\nprecision = "q3"',
    ],
)
def test_a_broken_settings_file_is_named_with_its_line(cli, home, content):
    (home / "settings.toml").write_text(content)
    result = cli("generate", "hi")
    assert (result.status, "settings.toml" in result.err, "line 3" in result.err) == (1, True, True)


def test_help_and_history_import_nothing_heavy_and_the_app_imports_no_tensors():
    def imported(statement):
        script = f"import sys, json; {statement}; print(json.dumps(list(sys.modules)))"
        return set(
            json.loads(subprocess.check_output([sys.executable, "-c", script]).splitlines()[-1])
        )

    heavy = {"torch", "numpy", "llvmlite", "tokenizers", "huggingface_hub"}
    assert not imported(
        "from glasschat.tui.commands.main import run; run(['--help']); run(['history'])"
    ) & (heavy | {"textual"})
    assert not imported("import glasschat.tui.app") & heavy


def test_shell_completion_offers_commands(cli):
    script = (
        cli("completion", "bash").out
        + 'COMP_WORDS=(glasschat hi); COMP_CWORD=1; _glasschat_completion "$0"; echo $COMPREPLY'
    )
    assert (
        subprocess.check_output(["bash", "-c", script, Path(sys.executable).with_name("glasschat")])
        == b"history\n"
    )


def test_the_manual_lists_every_action():
    manual = (Path(__file__).parents[2] / "docs/keys.md").read_text()
    assert [a.name for a in ACTIONS.values() if f"{a.help} | `{a.name}`" not in manual] == []
