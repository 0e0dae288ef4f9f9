"""The stage that adds a member that was trained elsewhere."""
