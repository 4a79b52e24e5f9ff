"""Why a Triton deployment won't load, answers wrongly, is in the wrong place or is slow."""
