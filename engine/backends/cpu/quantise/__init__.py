"""Gets a checkpoint's weights into the layout that the kernels read."""
