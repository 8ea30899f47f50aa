"""Maximum likelihood that shows its work."""
