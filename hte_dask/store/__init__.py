"""The Zarr store. No other package knows its format."""
