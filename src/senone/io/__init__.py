"""Kaldi's binary and text primitives, tables, audio and atomic writes."""
