"""The embedded simulator: flight, camera and contacts in Numba."""
