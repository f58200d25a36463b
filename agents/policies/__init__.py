"""A team's policies: storage, signatures and batched inference."""
