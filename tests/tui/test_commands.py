"""The command line, as scripts use it."""

import json
import math
import subprocess
import sys
from pathlib import Path

import peft
import pytest

from glasschat.engine import Message
from glasschat.tui.commands.inputs import read_source
from glasschat.tui.keymap import ACTIONS
from glasschat.tui.settings import load_settings
from tests.platforms.marks import posix_only
from tests.support import tiny
from tests.support.waiting import HANG_SECONDS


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


def test_every_input_is_read_in_the_stated_order(generate, cli, folder, model, tmp_path):
    a, b, chat = (tmp_path / name for name in ("a", "b", "chat"))
    a.write_text("A")
    b.write_text("B")
    chat.write_text('{"role": "user", "content": "M"}')

    def read(*arguments):
        start = generate("--json", *arguments, stdin=b"P").lines[0]
        return model.tokenizer.decode(start["prompt_ids"])

    assert read("--raw", "-f", a, "T", "-f", b) == "T\n\nA\n\nB\n\nP"
    assert read("--raw", "-f", "-", "-f", b) == "P\n\nB"
    assert "M<|im_end|>\n<|im_start|>user\nP<|im_end|>" in read("--messages", chat)
    tokens = cli("tokenize", "-m", folder, "--json", "-f", a, "-f", b, stdin=b"P").lines
    assert "".join(token["text"] for token in tokens) == "A\n\nB\n\nP"
    for twice in (["generate", "--adapter", a, "--adapter", b, "hi"], ["-f", a, "-f", b]):
        assert "only one" in cli(*twice).err


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--ban", "<|im_end|>"], 0, "reached the token limit"),
        (["--regex", "1{50}"], 1, "does not match the regex. The reply reached the token limit"),
        (["--regex", "1{30}", "--json"], 0, "reached the token limit"),
        (["--regex", "1+23", "--stop", "2", "--logit-bias", "2=50"], 1, "met a stop string"),
        (["--json-schema", "-", "--context", 32], 1, "JSON schema. The reply filled the context"),
    ],
)
def test_a_cut_is_always_told_and_an_unmet_constraint_fails(generate, arguments, status, message):
    schema = json.dumps({"const": ["1"] * 40}).encode() if "-" in arguments else b""
    result = generate("hi", *arguments, stdin=schema)
    assert (result.status, message in result.err, bool(result.out)) == (status, True, True)


@pytest.mark.parametrize(
    "command",
    [["tokenize"], ["score"], ["inspect", "lens"], ["generate", "--raw", "--max-tokens", 1]],
    ids=lambda command: command[0],
)
def test_a_control_token_in_raw_text_is_told_of_or_read(cli, folder, command):
    arguments = (*command, "-m", folder, "--json", "the<|endoftext|>")
    as_text, as_token = cli(*arguments), cli(*arguments, "--special")
    assert ("--special" in as_text.err, "--special" in as_token.err) == (True, False)
    assert as_text.lines != as_token.lines


def test_an_adapter_alone_opens_its_base_model(cli, folder, tmp_path, home):
    adapted = peft.get_peft_model(
        tiny.reference(folder), peft.LoraConfig(target_modules=["q_proj"])
    )
    adapted.save_pretrained(tmp_path / "lora")
    (home / "settings.toml").write_text('model = "./another"')
    lines = cli("generate", "--adapter", tmp_path / "lora", "--json", "--max-tokens", 1, "hi").lines
    assert lines[0]["model"] == "llama+lora"


def run_interrupted(script, *arguments):
    """The command, with the script's `Interrupting` called at each import."""
    script += """
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupting())
from glasschat.tui.commands.main import main
main()
"""
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, input=b"", capture_output=True, timeout=HANG_SECONDS)


@pytest.mark.parametrize(
    "module", ["click", "glasschat.tui.commands.generate", "numpy", "llvmlite"]
)
@pytest.mark.parametrize("disguised", [False, True])
def test_ctrl_c_during_imports_exits_quietly(folder, module, disguised):
    script = f"""
import signal, sys

class Interrupting:
    def find_spec(self, name, *_):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                if {disguised}:
                    raise RuntimeError("as some libraries do") from None
                raise
"""
    result = run_interrupted(script, "generate", "-m", folder, "hi")
    assert (result.returncode, result.stderr.strip()) == (130, b"")


def test_ctrl_c_is_not_lost_in_a_destructor():
    script = """
import signal, sys, time

class Interrupted:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

class HalfClosed:
    def __del__(self):
        raise AttributeError("as llvmlite's objects do, once interrupted")

class Interrupting:
    def find_spec(self, name, *_):
        if name == "click":
            Interrupted()
            HalfClosed()
            while True:
                time.sleep(0.01)
"""
    result = run_interrupted(script)
    assert (result.returncode, result.stderr.strip()) == (130, b"")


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
        f"model = '{folder}'\n\n"
        "[defaults]\n"
        "max-tokens = 5\n"
        "seed = 1\n"
        f"[models.'{folder}']\n"
        "Seed = 2\n"
    )
    (home / "settings.toml").write_bytes(b"\xef\xbb\xbf" + settings.replace("\n", "\r\n").encode())
    lines = cli("generate", "hi", "--json").lines
    assert (lines[0]["seed"], len(lines)) == (2, 7)
    assert cli("generate", "hi", "--json", "--seed", 0).lines[0]["seed"] == 0


def test_a_schema_is_read_once_since_its_file_may_be_a_pipe(generate, tmp_path, monkeypatch):
    schema = tmp_path / "answer.json"
    schema.write_text('{"const": 7}')

    def read_and_remove(path):
        text = read_source(path)
        path.unlink()
        return text

    monkeypatch.setattr("glasschat.tui.commands.options.read_source", read_and_remove)
    assert generate("hi", "--json-schema", schema).out == "7\n"
    assert not schema.exists()


def test_a_models_constraint_outranks_a_default_of_either_kind(cli, folder, home):
    settings = f'[defaults]\njson-schema = "{{}}"\n[models."{folder.as_posix()}"]\nregex = "abc"\n'
    (home / "settings.toml").write_text(settings)
    assert cli("generate", "hi", "-m", folder).out == "abc\n"


@pytest.mark.parametrize(
    ("heading", "flags"),
    [
        ("./tiny", {"model": "tiny/"}),
        ("Me/Model", {"model": "me/model@main"}),
        ("me/model", {"model": "me/model@v2"}),
        ("me/model@v2", {"model": "me/model", "revision": "v2"}),
        ("granite-4.0-350m", {}),
    ],
)
def test_a_models_table_applies_however_it_is_named(home, monkeypatch, heading, flags):
    (home / "tiny").mkdir()
    monkeypatch.chdir(home)
    (home / "settings.toml").write_text(f'[models."{heading}"]\nseed = 4')
    assert load_settings().setup(flags).sampling == {"seed": 4}
    assert load_settings().setup({"model": "me/other"}).sampling == {}


def test_every_flag_can_be_a_setting(generate, home, model):
    (home / "answer.json").write_text('{"const": 7}')
    (home / "settings.toml").write_text(
        '[defaults]\ntop-p = 0.5\npreset = "Precise"\nraw = true\nspecial = true\n'
        'json-schema = "answer.json"\nbackend = "CPU"\nthink = "off"\nlogit-bias = {" cat" = 1}'
    )
    sampling = load_settings().setup({}).sampling
    assert (sampling["temperature"], sampling["top_p"]) == (0.3, 0.5)
    start, *_, end = generate("--json", "<|endoftext|>").lines
    assert (start["prompt_ids"], end["text"]) == ([0], "7")
    start, *_, end = generate("--json", "--no-raw", "--regex", "8", "hi").lines
    assert start["prompt_ids"] == model.generate([Message("user", "hi")]).prompt_ids
    assert end["text"] == "8"


@pytest.mark.parametrize(
    "content",
    [
        "\n\nmodel = ",
        "\n[defaults]\ntemperature = -1",
        "\n[defaults]\ncolour = 1",
        "\n\ntemperature = 1",
        '\n[defaults]\npreset = "wild"',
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


@posix_only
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
