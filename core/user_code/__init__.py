"""Finding, storing and loading users' own modules."""
