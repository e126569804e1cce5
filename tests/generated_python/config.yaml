# The generator knows no JSON Lines. This makes exports and imports files.
content_type_overrides:
  application/x-ndjson: application/octet-stream
