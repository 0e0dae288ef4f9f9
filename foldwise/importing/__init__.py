"""Members that were trained elsewhere: reading them, and checking them against the project's rows and folds."""
