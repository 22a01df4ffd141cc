# grf's default causal forest with intervals at the rows of X_new.
library(grf)
seconds <- cpu_seconds({
  forest <- causal_forest(X, Y, W, clusters = clusters, num.trees = n_trees, num.threads = 1, seed = 1)
  predicted <- predict(forest, X_new, estimate.variance = TRUE, num.threads = 1)
})
give(
  estimate = predicted$predictions,
  std_error = sqrt(predicted$variance.estimates),
  conf_low = predicted$predictions - 1.96 * sqrt(predicted$variance.estimates),
  conf_high = predicted$predictions + 1.96 * sqrt(predicted$variance.estimates),
  ate = average_treatment_effect(forest),
  att = average_treatment_effect(forest, target.sample = "treated"),
  seconds = seconds
)
