"""A user's project: its settings, seeds and scaffolds, and what is stored for it."""
