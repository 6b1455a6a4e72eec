"""The parts of one message in the transcript, as rows without their margin."""
