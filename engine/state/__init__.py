"""What the layers remember of a sequence: keys and values, or a recurrent state."""
