"""The onboard loop. Nothing here imports more than requirements-onboard.txt installs."""
