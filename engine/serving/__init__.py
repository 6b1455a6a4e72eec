"""Many requests on one model: batched as they come and go, over shared prefixes."""
