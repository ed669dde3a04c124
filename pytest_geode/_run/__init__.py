"""Getting audits run: the arms, what starts next, and the results. Nothing here imports pytest."""
