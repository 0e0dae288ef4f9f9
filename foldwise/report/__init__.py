"""The outputs of the `report` stage: the console summary, the DVC plots and the HTML report."""
