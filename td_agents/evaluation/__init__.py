"""Values with intervals, from an environment or from recorded episodes."""
