"""Search spaces, searchers and ranking."""
