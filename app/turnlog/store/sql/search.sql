-- name: search_events
-- The texts of the principal's sessions lead the scan, and only a hit costs a look at its event.
SELECT hit.session_id, hit.key, e.*
FROM (
    SELECT s.id AS session_id, s.key, t.seq, e.timestamp
    FROM turnlog.labels l,
    LATERAL (
        SELECT key, id FROM turnlog.sessions s
        WHERE key = l.session_key AND tenant || '' = $1 AND {is_live}
        OFFSET 0
    ) s,
    LATERAL (SELECT seq FROM turnlog.texts t WHERE session_key = s.key {on_text} OFFSET 0) t,
    LATERAL (
        SELECT timestamp FROM turnlog.events e
        WHERE session_key = s.key AND seq = t.seq {on_event}
        OFFSET 0
    ) e
    WHERE l.label = $2 AND (e.timestamp, s.key, t.seq) {beyond} ($3, $4, $5) {on_pattern}
    ORDER BY e.timestamp {direction}, s.key {direction}, t.seq {direction}
    LIMIT $6
) hit,
LATERAL (
    SELECT e.seq, e.outline, {body}, {details}
    FROM turnlog.events e
    WHERE session_key = hit.key AND seq = hit.seq
    OFFSET 0
) e
ORDER BY hit.timestamp {direction}, hit.key {direction}, hit.seq {direction};

-- name: limit_time
-- Until the transaction ends.
SELECT set_config('statement_timeout', $1, true);
