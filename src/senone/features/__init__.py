"""Samples to frames, and the streams that transform frames."""
