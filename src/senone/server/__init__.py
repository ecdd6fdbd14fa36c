"""Live recognition over the protocols that existing clients speak."""
