"""The edits that do a whole job. Each is given a Site, and changes the graph through its Steps."""
