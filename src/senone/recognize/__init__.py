"""Models, transcription and alignment."""
