"""The stages that train members and generate pseudo-labels."""
