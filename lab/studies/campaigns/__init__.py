"""Active learning: propose, select, label, train, and again."""
