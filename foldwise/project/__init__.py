"""The commands that create, check and upgrade a user's project."""
