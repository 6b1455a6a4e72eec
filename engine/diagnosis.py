"""What the engine makes of this machine. Each answer loads only the libraries that it needs."""

import sys
lazy import platform
lazy from importlib import metadata

lazy import torch

lazy from glasschat.engine.backends.cpu.jit.isa import choose_isa, runnable_isas
lazy from glasschat.engine.backends.cpu.runtime.threads import ThreadPool

PACKAGES = ("glasschat", "llvmlite", "numpy", "textual", "tokenizers", "torch")


def system() -> str:
    return f"{platform.system()} {platform.release()} {platform.machine()}"


def versions() -> str:
    found = [f"Python {sys.version.split()[0]}"]
    for package in PACKAGES:
        try:
            found.append(f"{package} {metadata.version(package)}")
        except metadata.PackageNotFoundError:
            found.append(f"no {package}")
    return ", ".join(found)


def instruction_set() -> str:
    """The one in use, once a kernel has been compiled and linked for it."""
    chosen = choose_isa()
    ThreadPool(chosen, 1)
    others = ", ".join(isa.name for isa in runnable_isas() if isa != chosen)
    return f"{chosen.name} (this CPU also runs {others})" if others else chosen.name


def gpu() -> str:
    if torch.cuda.is_available():
        names = map(torch.cuda.get_device_name, range(torch.cuda.device_count()))
        return f"{', '.join(names)} (use it with --device cuda)"
    if torch.backends.mps.is_available():
        return "Apple's (use it with --device mps)"
    return "none found" if torch.backends.cuda.is_built() else "none that this torch is built for"
