"""Where and when each node is computed. All backends share these passes."""
