"""Pure forecasts: from shape, chunks and budget to a solver, its passes and its memory."""
