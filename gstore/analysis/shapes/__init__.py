"""Shape inference: what is known of each tensor without running the graph."""
