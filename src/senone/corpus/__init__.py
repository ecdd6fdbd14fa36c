"""Recordings, utterances, speakers and transcripts."""
