"""Log and Exp by adaptive Gauss collocation, with the nodes of an element in vector lanes."""
