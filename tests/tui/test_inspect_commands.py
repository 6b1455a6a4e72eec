"""The views, samples and edits, from the shell."""

import json
import math
from xml.etree import ElementTree

import pytest

from glasschat.engine import Inspector, Message
from tests.support import servers

TEXT = "the cat sat on the"
OTHER = "the dog sat on the"
SHORT = ("--max-tokens", 5, "--ban", "<|im_end|>", "--seed", 4)
HOT = ("--preset", "unfiltered", "--temperature", 100, "--seed", 1)
ABOUT_A_TEXT = [
    ["why"],
    ["pushes", "--target", " cat"],
    ["lens", "--last", 3],
    ["lens", "--against", " cat"],
    ["attention", "--head", "1.2"],
    ["links", "--to", "cat"],
    ["patch", "--corrupt", OTHER],
    ["patch", "--corrupt", OTHER, "--over", "residual"],
    ["ablate", "--over", "blocks", "--mean", "--last", 2],
    ["ablate", "--over", "tokens"],
    ["what-if", "--off", "1.2", "--hide", 1],
    ["diff", "--scale", "1.mlp=2"],
    ["walk", "--head", "1.2"],
]
OTHERS = [
    ["heads"],
    ["model"],
    ["neighbours", "cat"],
    ["map", "a, b", "c"],
    ["drift", "on", TEXT, OTHER],
]


@pytest.fixture
def run(cli, folder):
    return lambda *arguments: cli(*arguments, "-m", folder)


@pytest.mark.parametrize("view", ABOUT_A_TEXT + OTHERS, ids=str)
def test_every_view_gives_lines_json_and_a_picture(run, tmp_path, view):
    about = [TEXT] if view in ABOUT_A_TEXT else []
    picture = tmp_path / "view.SVG"
    assert run("inspect", *view, *about, "--json", "--picture", picture).lines
    shown = run("inspect", *view, *about)
    assert (shown.status, len(shown.out.splitlines()) > 3) == (0, True)
    drawn = " ".join(ElementTree.parse(picture).getroot().itertext())
    assert "llama" in drawn
    assert "url(" not in drawn
    if about:
        chat = tmp_path / "chat.json"
        chat.write_text(json.dumps([{"role": "user", "content": TEXT}]))
        assert run("inspect", *view, "--messages", chat, "--json").lines


def test_the_fixed_names_give_the_numbers_of_the_python_calls(run, model):
    inspector = Inspector(model, TEXT)
    pair = "--target", " cat", "--against", "#7", "--json"
    pushes = {line["part"]: line["push"] for line in run("inspect", "pushes", TEXT, *pair).lines}
    assert pushes == inspector.pushes(" cat", 7).parts
    assert len(pushes) == 4 * 7 + 2
    assert {"embedding", "biases", "3.5", "0.mlp"} <= pushes.keys()
    patch = "inspect", "patch", TEXT, "--corrupt", OTHER, *pair
    heads = inspector.patch(OTHER, " cat", 7).values
    assert run(*patch).lines[8] == {"part": "1.2", "recovered": heads[1, 2]}
    last = run(*patch, "--over", "residual").lines[-1]
    assert last == {"layer": 3, "position": 4, "recovered": pytest.approx(1)}
    weights = run("inspect", "attention", TEXT, "--head", "1.2", "--json").lines[0]["weights"]
    link = run("inspect", "links", TEXT, "--from", " sat", "--to", 1, "--json").lines[8]
    assert (link["part"], link["weight"]) == ("1.2", pytest.approx(weights[2][1]))


def test_a_chat_is_inspected_where_its_reply_would_go_on(run, model, tmp_path):
    chat = [Message("user", "the cat"), Message("assistant", "a")]
    (path := tmp_path / "chat.json").write_text(json.dumps([m.as_dict() for m in chat]))
    summary, *_ = run("inspect", "why", "--messages", path, "--json").lines
    best, second, *_ = model.generate(chat).peek().top
    assert (summary["target"]["id"], summary["against"]["id"]) == (best.id, second.id)
    assert summary["lead"] == pytest.approx(best.logprob - second.logprob, abs=1e-4)


def test_edits_reach_generate_score_and_inspect_alike(run, model, tmp_path):
    vector = tmp_path / "v.gguf"
    (lines := tmp_path / "toward.txt").write_bytes(b"\xef\xbb\xbfthe cat\r\n\r\na mat\r\n")
    make = "steer", "--toward-file", lines, "--away", "dog", "-o", vector
    assert run(*make, "--layers", "2-3", "--json").lines[0]["layers"] == [2, 3]
    assert "Give --force" in run(*make).err
    flags = "--off", "1.2", "--off", "2.mlp", "--steer", vector, "--steer-strength", 2, "--json"
    made = model.steering_vector(["the cat", "a mat"], "dog", [2, 3])
    edited = model.edited(off=["1.2", "2.mlp"], steer=made, steer_strength=2)
    best = edited.generate(TEXT).peek().top[0]
    start, token, *_ = run("generate", "--raw", TEXT, *SHORT, *flags).lines
    assert (start["edits"]["off"], token["top"][0]["logprob"]) == (["1.2", "2.mlp"], best.logprob)
    assert run("score", TEXT, *flags).lines[-2]["logprob"] == list(edited.score(TEXT))[-1].logprob
    assert run("inspect", "why", TEXT, *flags).lines[0]["target"]["logprob"] == best.logprob


def test_a_stored_chat_goes_on_with_its_edits_until_they_are_lifted(cli, run, tmp_path):
    run("generate", "the cat", "--save", "--off", "1.2", *SHORT)
    assert cli("generate", "-c", "a", "--json").lines[0]["edits"] == {"off": ["1.2"]}
    assert "edits" not in cli("generate", "-c", "b", "--off", "", "--json").lines[0]
    cli("history", "export", "last", "-o", path := tmp_path / "chat.json")
    export = json.loads(path.read_text())
    edits = [message["reply"].get("edits") for message in export["messages"] if message["reply"]]
    assert (export["version"], edits) == (4, [{"off": ["1.2"]}, {"off": ["1.2"]}, None])


def test_each_sample_has_the_lines_of_a_lone_run(cli, run):
    lines = run("generate", "the cat", "-n", 3, *SHORT, "--json").lines
    for number in range(3):
        alone = run("generate", "the cat", *SHORT, "--seed", 4 + number, "--json").lines
        assert [line for line in lines if line["sample"] == number] == [
            line | {"sample": number} for line in alone
        ]
    shown = run("generate", "the cat", "-n", 8, "--regex", "(cat|dog)", "--save", *HOT).out
    assert "2 distinct in 8 samples" in shown
    assert "Forks" in shown
    export = json.loads(cli("history", "export", "last", "--format", "json").out)
    commonest, other = export["messages"][1:]
    assert (commonest["selected"], other["selected"]) == (True, False)
    assert shown.splitlines()[1].endswith(commonest["content"])


def test_a_server_gives_samples_one_after_another_and_takes_no_edits(cli):
    with servers.mocked(servers.OpenAi("A reply of a good many words. " * 9)) as mock:
        flags = "generate", "hi", "--server", mock.url, "--seed", 1
        lines = cli(*flags, "-n", 2, "--json").lines
        assert [line["seed"] for line in lines if line["type"] == "start"] == [1, 2]
        assert [line["sample"] for line in lines] == sorted(line["sample"] for line in lines)
        assert len([body for _, body in mock.requests if body and body.get("stream")]) == 2
        assert "cannot be edited" in cli(*flags, "--off", "1.2").err


def test_a_diff_lists_the_largest_first(run, checkpoints):
    other = checkpoints("qwen3")
    lines = run("inspect", "diff", TEXT, "--other-model", other, "--json").lines
    assert [line["kl"] for line in lines] == sorted((line["kl"] for line in lines), reverse=True)
    scored = run("score", TEXT, "--json").lines[:-1]
    by_position = sorted(lines, key=lambda line: line["position"])
    assert [line["logprob"] for line in by_position] == [line["logprob"] for line in scored]
    rounded = run("inspect", "diff", TEXT, "--other-precision", "q8", "--json").lines
    assert 0 < rounded[0]["kl"] < lines[-1]["kl"] < math.inf


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "patch", TEXT, "--corrupt", "the cat"], "5 tokens and the corrupt one 2"),
        (["inspect", "pushes", TEXT, "--target", " zebra"], "is not one token"),
        (["generate", TEXT, "--off", "9.9"], "There is no part 9.9"),
        (["score", TEXT, "--off", "one"], "is not a part"),
        (["generate", TEXT, "--steer", __file__], "is not a GGUF file"),
        (["generate", TEXT, "--steer-strength", 2], "needs a vector"),
        (["generate", TEXT, "-n", 0], "1<=x<=1000"),
        (["inspect", "attention", TEXT, "--layer", 0, "--head", "1.2"], "Give only one"),
        (["inspect", "links", TEXT, "--to", "zebra"], "Give a position"),
        (["inspect", "why", TEXT, "--picture", "a.png"], "in .svg"),
        (["inspect", "diff", TEXT], "Both sides are the same"),
        (["inspect", "what-if", TEXT], "Nothing is changed"),
        (["steer", "--toward", "a", "-o", "v.gguf"], "needs two texts"),
        (["steer", "--toward", "a", "--away", "b", "--layers", 0, "-o", "v.gguf"], "layers 1 to 3"),
    ],
    ids=str,
)
def test_bad_input_gets_one_message(run, arguments, message):
    result = run(*arguments)
    assert (result.status > 0, result.out) == (True, "")
    assert message in result.err.splitlines()[-1]
