"""`lab plan`: from the results of a sweep to the best use of a budget."""
