"""Stand-ins for Kaldi's scripts, with their arguments, options and output files."""
