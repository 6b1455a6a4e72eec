"""The compiled backend: the decoder is recorded once, and a pass is one call to machine code."""
