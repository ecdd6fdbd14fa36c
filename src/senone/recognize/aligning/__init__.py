"""The parts of the aligner: graphs that forgive a transcript, long recordings, and what is written out."""
