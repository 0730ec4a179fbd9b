"""From a graph to a `Program`: layouts, fusion groups, schedules, packing and liveness."""
