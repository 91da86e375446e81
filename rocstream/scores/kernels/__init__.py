"""Loops compiled by numba. Each module is slow to import, so callers put that off until needed."""

# What a kernel returns in place of a ROC AUC.
NO_ROOM = -1.0
ASK_CLOCK = -2.0
"""After either of these, the event has still to be added."""
OUTGROWN = -3.0
"""The tree no longer has the bins that a full read would have."""
