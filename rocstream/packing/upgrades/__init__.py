"""The one place where stored formats are upgraded.

A kind of record has a list of steps. The first turns the plain data of version 1 into that of
version 2, and so on, so adding a step is what raises the version. The rest of the code reads the
newest version only. A step that has been released never changes, and imports none of that code.
"""

from rocstream.packing.upgrades import drift, engine, join, sources, windows, workers

STEPS = drift.STEPS | engine.STEPS | join.STEPS | sources.STEPS | windows.STEPS | workers.STEPS
