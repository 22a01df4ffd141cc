"""Files and frames in, checked and encoded arrays out."""
