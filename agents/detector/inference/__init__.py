"""Detection metrics, and the noise model that is fitted to them."""
