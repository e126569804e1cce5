"""An append-only log for the conversations of LLM agents."""
