"""The baseline implementations, as scripts that run in separate processes."""
