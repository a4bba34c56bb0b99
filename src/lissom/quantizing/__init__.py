"""Making a float model smaller and faster with integers."""
