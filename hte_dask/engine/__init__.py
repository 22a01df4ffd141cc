"""Task graphs, clusters and progress. No other package schedules work."""
