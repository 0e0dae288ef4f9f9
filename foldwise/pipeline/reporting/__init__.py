"""The stage that writes the plots and the report."""
