# The nine forests of a default repetition. The linear fits are not timed.
library(grf)
outcome <- effect <- numeric(length(Y))
seconds <- 0
for (k in unique(fold)) {
  held <- fold == k
  x <- X[!held, , drop = FALSE]
  x_held <- X[held, , drop = FALSE]
  linear <- lm.fit(cbind(1, x), Y[!held])$fitted.values
  effects <- function(y_hat) {
    forest <- causal_forest(
      x, Y[!held], W[!held], Y.hat = y_hat, W.hat = p[!held], num.trees = n_trees, num.threads = 1, seed = k + 1
    )
    predict(forest, x_held, num.threads = 1)$predictions
  }
  seconds <- seconds + cpu_seconds({
    forest <- regression_forest(x, Y[!held], num.trees = n_trees, num.threads = 1, seed = k + 1)
    outcome[held] <- predict(forest, x_held, num.threads = 1)$predictions
    out_of_bag <- predict(forest)$predictions
    out_of_bag[is.na(out_of_bag)] <- mean(Y[!held])  # with few trees, all of them may have drawn a row
    effect[held] <- (effects(linear) + effects(out_of_bag)) / 2
  })
}
give(seconds = seconds, outcome = outcome, effect = effect)
