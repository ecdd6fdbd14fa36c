"""Gaussian mixtures and what is estimated with them."""
