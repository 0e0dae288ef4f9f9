"""Custom pooling heads, losses and metrics. Name one in params.yaml as `custom.NAME`.

docs/extending.md in the foldwise repository has an example of each.
"""
