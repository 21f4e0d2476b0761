"""Tables, connections, locks, reads and writes. No other layer holds SQL or knows an engine's name."""
