"""Modules that an export copies into its output directory, where they run without foldwise."""
