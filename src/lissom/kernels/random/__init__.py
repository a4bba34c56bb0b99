"""Random numbers: a counter-based generator, and the Mersenne Twister for nodes that have a seed."""
