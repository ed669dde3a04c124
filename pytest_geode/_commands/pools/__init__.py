"""Seed pools: checking them, drafting candidates, and choosing those that can show a change."""
