"""Real models: fetching them, checking them against peers, and racing them."""
