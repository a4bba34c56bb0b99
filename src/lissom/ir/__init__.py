"""The words that models are described in: dimensions, types, padding and guards."""
