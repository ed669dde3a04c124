"""The functions behind the commands that measure, rank, plan, compare and export."""
