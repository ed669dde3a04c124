"""From scores to decisions. Nothing here reads a file or knows of pytest."""
