"""Episode layouts, and the functions that sample them."""
