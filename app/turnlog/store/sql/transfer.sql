-- name: restore_session
-- What creating a session cannot set. An expiry that has passed leaves the new one in force.
WITH relabelled AS (
    UPDATE turnlog.labels l
    SET created_at = $2
    FROM (SELECT created_at, unnest(labels) AS label FROM turnlog.sessions WHERE key = $1) old
    WHERE $2::timestamptz IS NOT NULL
        AND l.label = old.label AND l.created_at = old.created_at AND l.session_key = $1
)
UPDATE turnlog.sessions s
SET created_at = coalesce($2, created_at),
    expires_at = CASE WHEN $3 > now() THEN $3 ELSE expires_at END,
    idle_ttl_seconds = CASE WHEN $3 > now() THEN $4 ELSE idle_ttl_seconds END,
    written_version = $5,
    last_compaction = $6
WHERE key = $1
RETURNING {columns};

-- name: outlines_if_mixed
SELECT DISTINCT e.outline
FROM turnlog.sessions s
JOIN turnlog.events e ON e.session_key = s.key AND e.outline IS NOT NULL
WHERE s.key = $1 AND s.format = 'mixed';

-- name: set_format
UPDATE turnlog.sessions SET format = $2 WHERE key = $1;
