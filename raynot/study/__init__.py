"""Sweeps and ablations, apart from where they run: trials, their ranking, and summaries."""
