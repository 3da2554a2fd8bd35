"""One step and one loop for every method, data set and device count."""
