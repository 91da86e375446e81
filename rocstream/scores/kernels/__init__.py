"""Loops compiled by numba. Each module is slow to import, so callers put that off until needed."""

# What a kernel returns in place of a ROC AUC.
NO_ROOM = -1.0
TOO_MANY_BINS = -2.0
