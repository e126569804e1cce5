-- name: moved_versions
-- The sessions $1 that are no longer at the versions $2. One that is gone or expired has none.
SELECT known.key, s.version
FROM unnest($1::bigint[], $2::bigint[]) known (key, version)
LEFT JOIN LATERAL (
    SELECT version FROM turnlog.sessions s WHERE key = known.key AND {is_live} OFFSET 0
) s ON true
WHERE s.version IS DISTINCT FROM known.version;
