# R's targeting step on given predictions, and R's stepwise GLM. Inputs: y, d, Q, g, X.
suppressMessages(library(tmle))
family <- if (all(y %in% 0:1)) "binomial" else "gaussian"
fit <- tmle(y, d, as.data.frame(X), Q = Q, g1W = g, family = family, gbound = c(0.025, 0.975), prescreenW.g = FALSE)
e <- fit$estimates
for (pair in list(c("ate", "ATE"), c("att", "ATT"), c("pom1", "EY1"), c("pom0", "EY0"))) {
  do.call(give, setNames(list(c(e[[pair[2]]]$psi, sqrt(e[[pair[2]]]$var.psi))), pair[1]))
}
if (family == "binomial") {
  give(risk_ratio = e$RR$psi * c(1, sqrt(e$RR$var.log.psi)), odds_ratio = e$OR$psi * c(1, sqrt(e$OR$var.log.psi)))
}
chosen <- step(glm(y ~ ., family, data.frame(y, X)), direction = "both", trace = 0)
coefficients <- coef(chosen)[c("(Intercept)", names(data.frame(X)))]
give(stepwise = ifelse(is.na(coefficients), 0, coefficients), version = unlist(packageVersion("tmle")))
