# grf's default forest for several arms, an instrument or a survival time, with predictions at the rows of X_new.
library(grf)
seconds <- cpu_seconds({
  forest <- if (!is.null(received)) {
    instrumental_forest(X, Y, received, W, num.threads = 1, seed = 1)
  } else if (!is.null(event)) {
    causal_survival_forest(X, Y, W, event, horizon = horizon, num.threads = 1, seed = 1)
  } else {
    multi_arm_causal_forest(X, Y, factor(W), num.threads = 1, seed = 1)
  }
  predicted <- predict(forest, X_new, num.threads = 1)
})
give(estimate = predicted$predictions, seconds = seconds)
