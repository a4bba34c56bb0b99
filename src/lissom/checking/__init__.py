"""Whether outputs agree with another engine's, and which node is at fault if not."""
