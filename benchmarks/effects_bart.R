# BART with the treatment as a covariate: 1,000 draws after 1,000 discarded, and each new row's effect.
library(dbarts)
set.seed(1)
seconds <- cpu_seconds({
  fit <- bart(cbind(X, W), Y, rbind(cbind(X_new, 1), cbind(X_new, 0)), nskip = 1000, ndpost = 1000, verbose = FALSE)
  treated <- seq_len(nrow(X_new))
  draws <- fit$yhat.test[, treated] - fit$yhat.test[, -treated]
})
bounds <- apply(draws, 2, quantile, c(0.025, 0.975))
give(estimate = colMeans(draws), conf_low = bounds[1, ], conf_high = bounds[2, ], seconds = seconds)
