"""What all three packages stand on: errors, progress reports, our folders and the file writer."""
