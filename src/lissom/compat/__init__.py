"""Other engines' Python interfaces, served by Lissom."""
