"""Stand-alone metalearners, TMLE and AIPW."""
