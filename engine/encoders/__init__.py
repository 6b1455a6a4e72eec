"""The two other kinds of transformer: encoders (BERT), and encoder-decoders (T5).

Start at `transformer.py`. They are built from the decoder's operations, and add one.
"""
