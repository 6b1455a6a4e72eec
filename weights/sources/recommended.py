"""The models that are offered for download. None of them is gated."""

from typing import NamedTuple

# How far a model is checked: it was itself run, or only its architecture was.
REAL = "real weights"
RANDOM = "random weights"


class Recommended(NamedTuple):
    model: str  # what to give to --model
    download_mb: int
    memory_mb: int  # at its usual precision, with a cache of up to 8,192 tokens
    checked_on: str
    licence: str = "apache-2.0"
    chat: bool = True


RECOMMENDED = (
    Recommended("HuggingFaceTB/SmolLM2-135M-Instruct", 269, 650, REAL),
    Recommended("HuggingFaceTB/SmolLM2-360M-Instruct", 724, 1400, REAL),
    Recommended("ibm-granite/granite-4.0-350m", 705, 1200, REAL),
    Recommended("ibm-granite/granite-3.1-1b-a400m-instruct", 2669, 1700, REAL),
    Recommended("allenai/OLMo-2-0425-1B-Instruct", 2970, 1800, REAL),
    Recommended("HuggingFaceTB/SmolLM2-1.7B-Instruct", 3423, 3300, REAL),
    Recommended("LiquidAI/LFM2.5-1.2B-Instruct-GGUF:Q8_0", 1246, 1500, RANDOM, "lfm1.0"),
    Recommended("google/gemma-4-E2B-it-qat-q4_0-gguf", 3350, 1800, RANDOM),
    Recommended("ibm-granite/granite-4.1-3b-GGUF:Q4_K_M", 2100, 3100, RANDOM),
    Recommended("google/gemma-4-E4B-it-qat-q4_0-gguf", 5155, 3700, RANDOM),
    Recommended("Qwen/Qwen3.5-4B", 9320, 6600, RANDOM),
    Recommended("ggml-org/gpt-oss-20b-GGUF:MXFP4", 12110, 12500, RANDOM),
    Recommended("google/gemma-4-26B-A4B-it-qat-q4_0-gguf", 14439, 18400, RANDOM),
    Recommended("ggml-org/Qwen3.6-35B-A3B-GGUF:Q4_K_M", 20420, 25600, RANDOM),
    Recommended("openai-community/gpt2", 548, 570, REAL, "mit", chat=False),
    Recommended("EleutherAI/pythia-70m", 166, 140, REAL, chat=False),
)
