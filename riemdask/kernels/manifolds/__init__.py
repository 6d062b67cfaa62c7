"""Inner loops of principal manifolds and of the information correlation."""
