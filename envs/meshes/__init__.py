"""Triangle meshes as scenery: files, geometric queries, rendering and route planning."""
