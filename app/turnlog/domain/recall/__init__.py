"""The tools with which a model looks up what it no longer sees."""
