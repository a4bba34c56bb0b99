"""What the public functions check and accept."""
