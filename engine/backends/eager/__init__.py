"""The `torch` backend: each operation runs as it is called. The reference, and the GPU path."""
