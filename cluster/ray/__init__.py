"""Ray: connecting to it, and the actors that work is spread over."""
