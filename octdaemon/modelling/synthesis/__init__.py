"""Training frames made from real scans: other anatomy, layouts and devices, and images that are no macula."""
