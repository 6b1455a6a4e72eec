"""From messages to ids through a chat template, and from a reply back to its parts."""
