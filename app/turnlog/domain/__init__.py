"""The rules, without I/O: events, turns, the view, compaction plans and prompts."""
