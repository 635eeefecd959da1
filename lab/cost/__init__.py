"""Bills and Pareto fronts."""
