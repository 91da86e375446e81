"""Batches of events: decoding them, and joining labels that arrive apart."""
