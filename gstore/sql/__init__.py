"""Tables, connections, locks, reads and writes. Outside this package, only the migrations hold SQL."""
