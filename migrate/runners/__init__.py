"""Ways to get a model's answers, behind one interface."""
