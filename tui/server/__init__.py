"""`glasschat serve`: the OpenAI API over HTTP. The batching is the engine's."""
