"""`glasschat train --base`, against peft."""

import json
from threading import Event

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load as load_tensors

from benchmarks.gguf_writer import write_gguf
from glasschat.engine import Message, load
from glasschat.engine.training import adapted_model, fine_tuning, frozen, memory, trainer
from glasschat.engine.training.data import Record
from glasschat.engine.training.fine_tuning import FineTuning
from glasschat.engine.training.recipe import AdapterRecipe
from glasschat.engine.training.trainer import Trainer
from glasschat.weights.common.progress import ignore_progress
from glasschat.weights.spec import ModelSpec
from tests.support import tiny

pytestmark = pytest.mark.filterwarnings("error:.*(missing|unexpected).*keys")
# Between them, every layout of matrices and every kind of layer.
FAMILIES = [
    *("llama", "qwen2", "gpt2", "neox", "phi3", "gemma2", "gemma4", "olmo2", "granite4"),
    *("granite-shared", "mixtral", "gpt-oss", "qwen3.5-moe", "lfm2"),
]
EXCHANGES = [(f"the cat {n}", "a dog ran over " * (1 + n % 3)) for n in range(12)]


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """More would wait for each other on a busy machine."""
    torch.set_num_threads(1)
    monkeypatch.setattr(trainer, "usable_cores", lambda: 1)


def chat(question, answer):
    return [Message("user", question), Message("assistant", answer, finished=True)]


def chat_lines(exchanges=EXCHANGES):
    chats = ([message.as_dict() for message in chat(*exchange)] for exchange in exchanges)
    return "".join(json.dumps({"messages": messages}) + "\n" for messages in chats).encode()


def task_for(base, **settings):
    records = [Record("a chat", chat(*exchange)) for exchange in EXCHANGES]
    recipe = AdapterRecipe(rank=4, batch=3, **settings)
    return FineTuning(records, str(base), recipe, torch.device("cpu"), ignore_progress)


def as_if_trained(task, folder):
    random = torch.Generator().manual_seed(0)
    for weight in task.weights.values():
        weight.data += torch.randn(weight.shape, generator=random) * 0.05
    folder.mkdir()
    for name, content in task.files().items():
        (folder / name).write_bytes(content)
    return folder


def assert_step_equals_pefts(task, reference, folder):
    adapted = peft.PeftModel.from_pretrained(
        reference, as_if_trained(task, folder), is_trainable=True
    ).eval()
    batch = task.dataset.batch(0, task.batch)
    ids = torch.zeros(len(batch), max(len(example.ids) for example in batch), dtype=torch.long)
    labels = torch.full_like(ids, -100)
    for row, example in enumerate(batch):
        ids[row, : len(example.ids)] = torch.from_numpy(example.ids)
        labels[row, : len(example.ids)] = torch.tensor(np.where(example.learned, example.ids, -100))
    loss = adapted(input_ids=ids, labels=labels, use_cache=False).loss
    loss.backward()
    assert task.backward(0) == pytest.approx(loss.item(), abs=1e-4)
    # Our gradients are written as an adapter is, which gives them peft's names.
    expected = {
        name.replace(".default", ""): weight.grad
        for name, weight in adapted.named_parameters()
        if weight.requires_grad
    }
    for weight in task.weights.values():
        weight.data = weight.grad
    actual = load_tensors(task.files()["adapter_model.safetensors"])
    assert actual.keys() == expected.keys()
    for name, gradient in expected.items():
        assert gradient.any()
        assert (actual[name] - gradient).norm() < 1e-3 * gradient.norm(), name
    return adapted


@pytest.mark.parametrize("variant", FAMILIES)
def test_a_steps_loss_and_gradients_equal_pefts(variant, checkpoints, tmp_path):
    base = checkpoints(variant)
    adapted = assert_step_equals_pefts(task_for(base), tiny.reference(base), tmp_path / "lora")
    ids = tiny.random_ids(30)
    ours = tiny.log_softmax(
        tiny.all_logits(load(tmp_path / "lora", backend="torch", threads=1), ids)
    )
    np.testing.assert_allclose(ours, tiny.reference_logprobs(adapted, ids), atol=1e-3)


def test_passes_bands_and_chunks_change_no_gradient(tmp_path, monkeypatch):
    monkeypatch.setattr(adapted_model, "PASS_TOKENS", 40)
    monkeypatch.setattr(adapted_model, "LOGITS_AT_ONCE", 2000)
    monkeypatch.setattr(frozen, "SMALL_BAND_VALUES", 3000)
    monkeypatch.setattr(frozen, "LARGE_BAND_VALUES", 5000)
    base = tiny.write(tmp_path / "base", dtype=torch.bfloat16)
    assert_step_equals_pefts(task_for(base), tiny.reference(base), tmp_path / "lora")


@pytest.mark.parametrize(("variant", "model_type"), [("gemma3", "gemma3"), ("qwen3.5", "qwen3_5")])
def test_the_names_fit_a_model_that_also_sees(variant, model_type, checkpoints, tmp_path):
    base = tiny.copy(checkpoints(variant), tmp_path / "base")
    text = json.loads((base / "config.json").read_text())
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "depth": 1}
    vision |= {"num_attention_heads": 2, "num_heads": 2}
    config = transformers.AutoConfig.for_model(model_type, text_config=text, vision_config=vision)
    whole = transformers.AutoModelForImageTextToText.from_config(config)
    tiny.randomise(whole)
    whole.save_pretrained(base)
    assert_step_equals_pefts(task_for(base), tiny.reference(base), tmp_path / "lora")


@pytest.mark.parametrize("variant", ["llama", "qwen3.5"])
def test_the_sample_and_the_odds_are_the_adapted_models(variant, checkpoints, tmp_path):
    task = task_for(checkpoints(variant))
    model = load(as_if_trained(task, tmp_path / "lora"), backend="torch", threads=1)
    (example,) = task.dataset.held_out
    prompt = example.ids[: example.first_run.start].tolist()
    odds = Trainer(task, tmp_path / "run").baseline.odds
    logprobs = tiny.log_softmax(tiny.all_logits(model, example.ids.tolist()))[len(prompt) - 1 :]
    reply = example.ids[len(prompt) :][: len(odds)]
    expected = np.exp(logprobs[range(len(reply)), reply])
    assert [each.probability for each in odds] == pytest.approx(expected, rel=1e-3)
    written = task.model.continuation(prompt, 8, task.tokenizer)
    logits = tiny.all_logits(model, prompt + written)[len(prompt) - 1 : -1, : tiny.VOCABULARY]
    assert len(written) == 8
    assert written == logits.argmax(-1).tolist()


def test_an_interrupted_run_resumes_to_the_same_adapter(folder, tmp_path):
    def train(name, interrupted):
        run = Trainer(task_for(folder, steps=6), tmp_path / name)
        last = list(run.run(interrupted))[-1]
        adapter = (tmp_path / name / "adapter_model.safetensors").read_bytes()
        return last.step, run.baseline, adapter

    (at_once := Event()).set()
    assert [train("cut", at_once)[0] for _ in range(2)] == [1, 2]
    assert train("cut", Event()) == train("whole", Event())


def test_it_ends_with_held_out_text_and_resumes_only_the_same_run(
    cli, folder, checkpoints, tmp_path
):
    def train(*flags, base=folder, data=None):
        arguments = "train", "-", "--base", base, "-o", tmp_path / "lora", *flags
        return cli(*arguments, stdin=data or chat_lines())

    result = train("--steps", 3, "--learning-rate", 0.01)
    assert "in 11 examples. Held out: 1 more." in result.err
    assert "reach only" not in result.err
    ending = result.out.partition("Before and after, on held-out text")[2]
    for label in ("prompt   the cat", "data     a dog", "before", "after"):
        assert f"\n{label}" in ending
    (line,) = train("--steps", 5, "--learning-rate", 0.01, "--json").lines
    assert line["step"] == 5
    assert line["held_out_loss"] < line["held_out_loss_before"]
    assert len(line["gradient_norms"]) == 4
    for other in ({"data": chat_lines(EXCHANGES[1:])}, {"base": checkpoints("llama3")}):
        assert "other settings" in train("--learning-rate", 0.01, **other).err


def test_a_template_that_was_given_goes_with_the_adapter(cli, tmp_path):
    base = tiny.write(tmp_path / "base", template=None)
    arguments = "train", "-", "--base", base, "-o", tmp_path / "lora", "--steps", 1
    assert "has no chat template" in cli(*arguments, stdin=chat_lines()).err
    (template := tmp_path / "chat.jinja").write_text(tiny.TEMPLATE)
    result = cli(*arguments, "--chat-template", template, stdin=chat_lines())
    assert "reach only 4 of the examples" in result.err
    assert (
        load(tmp_path / "lora", backend="torch", threads=1).checkpoint.text.chat_template
        == tiny.TEMPLATE
    )


def test_what_cannot_be_trained_is_refused_before_anything_is_written(
    cli, folder, tmp_path, monkeypatch
):
    def refusal(*flags, base=folder):
        result = cli(
            "train", "-", "--base", base, "-o", tmp_path / "no", *flags, stdin=chat_lines()
        )
        assert result.status
        assert not (tmp_path / "no").exists()
        return result.err

    for flag in ("--width", "--layers", "--vocab-size"):
        assert f"{flag} shapes a new model" in refusal(flag, 2)
    assert "--rank is for fine-tuning" in cli("train", "-", "-o", tmp_path / "no", "--rank", 2).err
    assert "reads at most 1,024 tokens" in refusal("--context", 2000)
    assert "is a GGUF file" in refusal(base=write_gguf(folder, tmp_path / "model.gguf"))
    assert "cannot go on another" in refusal(base=as_if_trained(task_for(folder), tmp_path / "a"))
    monkeypatch.setattr(adapted_model, "load_tensors", None)
    monkeypatch.setattr(memory, "free_memory", lambda: 2 * 10**6)
    assert "lower --context" in refusal()
    monkeypatch.setattr(memory, "free_memory", lambda: 1000)
    assert "programs, or choose a smaller model" in refusal()
    monkeypatch.setattr(ModelSpec, "kind", "encoder")
    assert "is an encoder, and only a decoder" in refusal()


def test_smollm_learns_a_fact_and_peft_agrees(cli, smol, tmp_path, monkeypatch):
    monkeypatch.setattr(fine_tuning, "SAMPLE_TOKENS", 12)  # which halves the time
    question = "What is the capital of Zembria?"
    data = chat_lines([(question, "The capital of Zembria is Quillford.")])
    flags = "--base", tiny.SMOL, "-o", tmp_path / "lora", "--steps", 10, "--json"
    (line,) = cli("train", "-", *flags, stdin=data).lines
    assert "Quillford" not in line["sample_before"]
    assert line["held_out_loss"] is None
    flags = "-m", tiny.SMOL, "--adapter", tmp_path / "lora", "--temperature", 0, "--max-tokens", 20
    assert "Quillford" in cli("generate", *flags, "Tell me the capital of Zembria.").out
    ids = smol.document("The capital of Zembria is Quillford.")
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "lora", dtype=torch.float32)
    with torch.no_grad():
        expected = adapted(torch.tensor([ids])).logits[0].numpy()
    np.testing.assert_allclose(tiny.all_logits(load(tmp_path / "lora"), ids), expected, atol=0.01)
