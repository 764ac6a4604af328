"""Stage 2: from stored runs to tables and figures. Nothing here needs a model or torch."""
