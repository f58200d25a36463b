"""City maps: building footprints, distance fields, shortest routes and occupancy grid conventions."""
