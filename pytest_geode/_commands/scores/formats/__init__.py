"""Scores in other programs' files: CSV, JSON Lines and Inspect logs."""
