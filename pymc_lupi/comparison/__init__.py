"""The paper's analysis of a pair of models: audit, ΔZ, deployment, D_T, κ_T and PAC-Bayes."""
