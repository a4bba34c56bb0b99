"""Storage: programs, packed weights and snapshots of sources, as plain data in a folder."""
