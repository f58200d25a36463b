"""What every layer uses: errors, settings, stored formats, compiling and threads."""
