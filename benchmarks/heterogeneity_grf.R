# grf's sequential test on each of the trials stacked in X, Y and W: a forest trained on the earlier folds ranks the
# next one, and the folds' t statistics for the AUTOC are summed. The p-values are one-sided.
library(grf)
n_folds <- 5
sequential <- function(X, Y, W) {
  grow <- function(rows) {
    causal_forest(X[rows, ], Y[rows], W[rows], W.hat = 0.5, num.trees = n_trees, num.threads = 1)
  }
  scores <- get_scores(grow(seq_along(Y)))
  fold <- sample(rep(seq_len(n_folds), length.out = length(Y)))
  statistics <- sapply(2:n_folds, function(k) {
    ranking <- predict(grow(fold < k), X[fold == k, ], num.threads = 1)$predictions
    autoc <- rank_average_treatment_effect.fit(scores[fold == k], ranking)
    if (autoc$std.err > 0) autoc$estimate / autoc$std.err else 0
  })
  pnorm(sum(statistics) / sqrt(n_folds - 1), lower.tail = FALSE)
}
set.seed(1)
give(p_value = sapply(split(seq_along(Y), trial), function(rows) sequential(X[rows, ], Y[rows], W[rows])))
