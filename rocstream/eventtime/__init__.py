"""Reading times and durations, dating events, and the clocks that say how far time has come."""
