-- name: export_events
-- The events after $2 through $3: at most $4 of them, and no more once they hold $5 bytes.
-- octet_length reads a stored value's header, so the rows that are left out are never unpacked.
SELECT e.seq, e.outline, e.body, {details}
FROM (
    SELECT *, sum(size) OVER (ORDER BY seq) - size AS bytes_before
    FROM (
        SELECT *, octet_length(body)::bigint + coalesce(octet_length(metadata), 0) AS size
        FROM turnlog.events
        WHERE session_key = $1 AND seq > $2 AND seq <= least($3, $2 + $4)
    ) sized
) e
WHERE bytes_before < $5
ORDER BY e.seq;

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
