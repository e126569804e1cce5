"""Times turnlog against its peers and its targets. README.md has the method."""
