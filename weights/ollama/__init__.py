"""What ollama keeps beside a GGUF file. Start at `layers.py`."""
