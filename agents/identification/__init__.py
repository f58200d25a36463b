"""System identification: from flight logs to a vehicle config."""
