"""Statistics with no notion of a study: arrays in, arrays out."""
