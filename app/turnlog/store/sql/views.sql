-- name: current_view
SELECT key, version, NOT {is_live}, view_head, view_tail, view_set_aside,
    view_boundary, view_mark, hidden_messages, hidden_turns, hidden_tokens,
    total_messages, total_turns, total_tokens, total_lean_tokens
FROM turnlog.sessions s
WHERE tenant = $1 AND id = $2;

-- name: save_view
UPDATE turnlog.sessions
SET view_head = $2, view_tail = $3, view_set_aside = $4, view_boundary = $5, view_mark = $6,
    hidden_messages = $7, hidden_turns = $8, hidden_tokens = $9
WHERE key = $1;

-- name: read_marks
SELECT seq, body FROM turnlog.events
WHERE session_key = $1 AND role IS NULL AND type = $2 AND seq <= $3
ORDER BY seq;

-- name: latest_boundary
SELECT seq, body FROM turnlog.events
WHERE session_key = $1 AND role IS NULL AND type = 'COMPACTION'
    AND seq < upper($2::int8multirange) AND seq <@ $2
ORDER BY seq DESC
LIMIT 1;

-- name: read_named
SELECT e.id, e.seq, e.outline, e.tokens
FROM unnest($3::text[]) named (id),
LATERAL (SELECT * FROM turnlog.events WHERE tenant = $1 AND id = named.id OFFSET 0) e
WHERE e.session_key = $2;

-- name: read_totals
SELECT total_messages, total_turns, total_tokens, total_lean_tokens
FROM turnlog.events
WHERE session_key = $1 AND seq = $2;

-- name: before_edge
session_key = s.key AND seq BETWEEN lower(s.tail) AND edge.seq AND seq <@ s.tail

-- name: read_window
-- All that a prompt can hold, from one snapshot: the newest $3 lean tokens of the view, with
-- stubs in place of tool outputs that start more than $4 tokens back, and the landmarks before
-- them. $5 to $9 stand in for the session's own view when an earlier version is wanted.
-- The first row is about the session. Rows cost less to send than one row of arrays.
SELECT w.*
FROM (
    SELECT key, NOT {is_live} AS expired, view_boundary,
        total_messages - hidden_messages AS messages,
        coalesce($5, version) AS version,
        coalesce($6, view_head) AS head,
        coalesce($7, view_tail) + '{}' AS tail, -- the union unpacks a large value once
        coalesce($8, total_tokens) AS total_tokens,
        coalesce($9, total_lean_tokens) - $3::bigint AS lean_edge
    FROM turnlog.sessions s
    WHERE tenant = $1 AND id = $2
    OFFSET 0
) s
LEFT JOIN LATERAL (
    SELECT seq FROM turnlog.events e
    WHERE s.lean_edge > 0 AND session_key = s.key AND seq BETWEEN lower(s.tail) AND s.version
        AND CASE WHEN e.total_lean_tokens < s.lean_edge THEN seq <@ s.tail END
    ORDER BY seq DESC
    LIMIT 1
) edge ON true
LEFT JOIN LATERAL (
    SELECT seq FROM turnlog.events
    WHERE session_key = s.key AND instructions AND NOT pinned
        AND seq BETWEEN lower(s.tail) AND s.version AND seq <@ s.tail
    ORDER BY seq DESC
    LIMIT 1
) latest_system ON true,
LATERAL (
    SELECT NULL::bigint, NULL::bytea, NULL::integer, NULL::bigint, NULL::bytea, NULL::boolean,
        ARRAY[
            s.key, s.version, s.expired::integer, s.messages, s.total_tokens, s.view_boundary,
            (edge.seq IS NULL)::integer
        ] || s.head
    UNION ALL (
        SELECT e.seq, e.outline, e.tokens, -1, e.body, NULL, NULL
        FROM turnlog.events e
        WHERE e.session_key = s.key AND e.seq = ANY (
            s.head
            || ARRAY(SELECT seq FROM turnlog.events WHERE pinned AND {before_edge} LIMIT $3)
            || CASE WHEN latest_system.seq <= edge.seq THEN latest_system.seq END
            || (
                SELECT seq FROM turnlog.events WHERE role = 'user' AND {before_edge}
                ORDER BY seq DESC LIMIT 1
            )
        )
        ORDER BY e.seq
    )
    UNION ALL (
        SELECT e.seq, e.outline, e.tokens, e.total_tokens - e.tokens,
            CASE
                WHEN far THEN e.stub
                WHEN e.instructions AND e.seq < latest_system.seq THEN '' -- superseded
                ELSE e.body
            END,
            nullif(far, false), NULL
        FROM turnlog.events e,
        LATERAL (
            SELECT e.stub IS NOT NULL AND e.total_tokens - e.tokens < s.total_tokens - $4
        ) f (far)
        WHERE e.session_key = s.key AND e.role IS NOT NULL AND e.seq <@ s.tail
            AND e.seq BETWEEN coalesce(edge.seq + 1, lower(s.tail)) AND s.version
        ORDER BY e.seq
    )
) w;
