"""Descriptions of the two kinds of transformer that have an encoder: BERT's and T5's."""
