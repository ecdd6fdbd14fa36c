"""Stages, and the recipes that string them together."""
