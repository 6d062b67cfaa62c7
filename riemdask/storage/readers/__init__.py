"""Any supported files as one lazy Dataset.

`formats` tells what a file is. Tables (`text`, `typed`) arrive as batches of cells, which `tables`
turns into numbers; arrays (`binary`, `labelled`) arrive as variables, from which `arrays` picks.
`dataset` joins the parts.
"""
