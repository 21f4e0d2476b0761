"""A module for each kind of page. Each gathers plain data, and gives it to a template."""
