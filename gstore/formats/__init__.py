"""Files to tables and parts, and back."""
