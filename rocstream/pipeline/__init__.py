"""The one way from sources to the engine, and the checkpoints that save it."""
