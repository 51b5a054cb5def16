"""Training a model: `fit` makes a plan, and the loop carries it out one pure step at a time."""
