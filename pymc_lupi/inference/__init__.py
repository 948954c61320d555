"""Statistics on arrays: what follows from finished runs."""
