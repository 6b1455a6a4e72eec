"""The machine code of a forward pass, written in `jit.language`."""
