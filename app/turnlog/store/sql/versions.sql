-- name: moved_versions
-- The sessions $1 that are no longer at the versions $2. One that is gone or expired has none.
SELECT known.key, s.version
FROM unnest($1::bigint[], $2::bigint[]) known (key, version)
LEFT JOIN LATERAL (
    SELECT version FROM turnlog.sessions s WHERE key = known.key AND {is_live} OFFSET 0
) s ON true
WHERE s.version IS DISTINCT FROM known.version;

-- name: events_after
-- At most $3 events, and none that starts beyond $4 bytes. Only those returned are unpacked.
SELECT e.seq, e.outline, e.body, {details}
FROM (
    SELECT *, sum(octet_length(body) + coalesce(octet_length(metadata), 0)) OVER (
        ORDER BY seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS start
    FROM turnlog.events
    WHERE session_key = $1 AND seq > $2 AND seq <= $2 + $3
) e
WHERE coalesce(start, 0) <= $4
ORDER BY seq;
