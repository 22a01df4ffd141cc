# R's tmle with eltmle's default library and ten folds. Inputs: y, d, X.
# The classic form fits each learner to ten folds and to all rows, as ours does; R's default is far slower.
suppressMessages(library(tmle))
learners <- c("SL.glm", "SL.step", "SL.glm.interaction")
set.seed(1)
seconds <- cpu_seconds(
  fit <- tmle(y, d, as.data.frame(X),
    Q.SL.library = learners, g.SL.library = learners, V.Q = 10, V.g = 10, cvQinit = FALSE,
    family = if (all(y %in% 0:1)) "binomial" else "gaussian", gbound = 0.025, prescreenW.g = FALSE
  )
)
give(seconds = seconds, ate = fit$estimates$ATE$psi, std_error = sqrt(fit$estimates$ATE$var.psi))
