"""Convolutions, pools and padding."""
