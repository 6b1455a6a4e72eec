"""A run's folder: the result, and the state from which the run resumes."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from glasschat.engine.training.reports import Checkup
from glasschat.engine.training.task import Task
from glasschat.weights.common.atomic import write_file
from glasschat.weights.common.errors import GlasschatError, UsageError

STATE_FILE = "training_state.safetensors"
MOMENTS = ("step", "exp_avg", "exp_avg_sq")  # what AdamW keeps for each weight


class SavedRun(NamedTuple):
    history: list[Checkup]
    weights: dict[str, Tensor]
    moments: dict[str, dict[str, Tensor]]  # by weight


def json_file(values: dict[str, Any]) -> bytes:
    return json.dumps(values, indent=2).encode()


def check_folder(folder: Path) -> None:
    """Before slow work, whose result could not be saved."""
    taken = folder.is_file() or any(folder.glob("[!.]*"))
    if taken and not (folder / STATE_FILE).exists():
        raise UsageError(
            f"{folder} holds other files, which would be overwritten. Choose a new folder."
        )
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UsageError(f"Cannot write in {nearest}. Choose another folder.")


def save_run(
    folder: Path, task: Task, optimiser: torch.optim.Optimizer, history: list[Checkup]
) -> None:
    state = {}
    for name, weight in task.weights.items():
        state[name] = weight.detach().cpu()
        state |= {f"{name}/{key}": optimiser.state[weight][key].cpu() for key in MOMENTS}
    notes = {"signature": task.signature, "history": json.dumps(history)}
    folder.mkdir(parents=True, exist_ok=True)
    # The state goes first, since it marks the folder as ours.
    write_file(folder / STATE_FILE, save(state, notes), overwrite=True)
    for name, content in task.files().items():
        write_file(folder / name, content, overwrite=True)


def read_run(folder: Path, task: Task) -> SavedRun:
    """The part of this run that the folder holds, which may be none."""
    path = folder / STATE_FILE
    if not path.exists():
        return SavedRun([], {}, {})
    try:
        # Not mapped: Windows could not then replace the file.
        with safe_open(path, "pt", backend="pread") as file:
            notes = file.metadata()
            if notes["signature"] != task.signature:
                raise UsageError(
                    f"{folder} was trained on another text or with other settings. "
                    "Use the same ones to resume, or choose a new folder."
                )
            state = file.get_tensors()
        return SavedRun(
            [Checkup(*entry) for entry in json.loads(notes["history"])],
            {name: state[name] for name in task.weights},
            {name: {key: state[f"{name}/{key}"] for key in MOMENTS} for name in task.weights},
        )
    except (SafetensorError, json.JSONDecodeError, LookupError, TypeError) as error:
        raise GlasschatError(f"{path} is damaged. Train into a new folder.") from error


def restore_run(saved: SavedRun, task: Task, optimiser: torch.optim.Optimizer) -> None:
    for name, moments in saved.moments.items():
        weight = task.weights[name]
        weight.data.copy_(saved.weights[name])
        optimiser.state[weight] = {key: moment.to(weight.device) for key, moment in moments.items()}
