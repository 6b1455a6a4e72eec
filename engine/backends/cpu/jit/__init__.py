"""Turns kernels written in Python into machine code for this CPU, through llvmlite."""
