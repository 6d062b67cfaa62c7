"""The HTML report of a run or of `riemdask correlate`."""
