"""``rocstream reduce``: workers fold events into summaries, which a server merges."""
