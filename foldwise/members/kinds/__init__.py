"""One module per member kind, named after the `kind` in its manifest. Each defines `MEMBER` and `TRAINER`."""
