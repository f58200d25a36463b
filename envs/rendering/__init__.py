"""The ray caster for colour, grey and depth images."""
