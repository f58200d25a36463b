"""The detector's trainer."""
