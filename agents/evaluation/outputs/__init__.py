"""The files that an evaluation writes: tables, plots, videos and 3D replays."""
