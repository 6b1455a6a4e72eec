"""Reads a reply's Markdown, and takes for markup only what can be nothing else.

CommonMark is for authors who escape their signs. A model does not, so a parser of it would drop
the stars of `2*3*4`, renumber lists, and hide definitions and excess cells.
"""
