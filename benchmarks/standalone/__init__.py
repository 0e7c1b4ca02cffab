"""The standalone C against RTNeural, a sample at a time and in blocks."""
