"""The member interfaces, the only cross-validation loop, and the member kinds."""
