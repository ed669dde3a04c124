"""Running one audit: the conversation with the target, and its scores."""
