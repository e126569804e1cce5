-- name: timeline_marks
-- Only the number leaves the database, and not a boundary's lists of ids.
SELECT seq, type, (
    convert_from(body, 'UTF8')::json ->> CASE type WHEN 'REWIND' THEN 'to' ELSE 'tokens_saved' END
)::bigint
FROM turnlog.events
WHERE session_key = $1 AND role IS NULL AND type IN ('COMPACTION', 'REWIND') AND seq <= $2
ORDER BY seq;

-- name: timeline_totals
SELECT seq, total_tokens FROM turnlog.events WHERE session_key = $1 AND seq = ANY ($2::bigint[]);
