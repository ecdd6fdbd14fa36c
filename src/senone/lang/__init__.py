"""Symbols, lexicons and n-gram models."""
