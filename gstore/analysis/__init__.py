"""Questions about a graph, as plain functions. None of them recurses: real graphs run a million nodes deep."""
