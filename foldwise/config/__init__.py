"""The typed schema of `params.yaml` and of the stage plans. Performs no I/O."""
