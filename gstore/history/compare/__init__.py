"""Comparing two states: as they are stored, and by what they compute."""
