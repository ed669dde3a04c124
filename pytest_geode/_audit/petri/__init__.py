"""Petri: reading its Inspect logs, and running its auditor and judge as the engine."""
