"""Looking inside the model, through the decoder's taps."""
