"""Where events come from. A source returns what it has read, and calls nobody."""
