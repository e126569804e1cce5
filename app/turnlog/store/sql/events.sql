-- name: event_columns
session_key, seq, total_messages, total_turns, total_tokens, total_lean_tokens, tenant, id, type,
timestamp, tokens, role, pinned, synthetic, instructions, outline, metadata, stub, body

-- name: append_events
-- One statement, and so one transaction. The update takes the session's row lock, which puts
-- appends in order. No row comes back if a guard fails. $13 is its place in a group commit.
WITH session AS (
    UPDATE turnlog.sessions s
    SET version = version + cardinality($3::turnlog.new_event[]),
        written_version = CASE WHEN $12 THEN version + cardinality($3) ELSE written_version END,
        total_messages = total_messages + $4,
        total_turns = total_turns + $5,
        total_tokens = total_tokens + $6,
        total_lean_tokens = total_lean_tokens + $7,
        format = CASE WHEN format <> $8 THEN 'mixed' ELSE coalesce(format, $8) END,
        -- Renewed in steps of 1%, so that most appends change no indexed column.
        expires_at = CASE
            WHEN $12 AND expires_at < now() + idle_ttl_seconds * interval '0.99 seconds'
            THEN now() + idle_ttl_seconds * interval '1 second'
            ELSE expires_at
        END
    WHERE tenant = $1 AND id = $2 AND {is_live}
        AND ($9::bigint BETWEEN written_version AND version) IS NOT FALSE
        AND (principal = $10) IS NOT FALSE
        AND (allow_system_messages OR NOT $11)
        AND ($13::integer IS NULL OR set_config('lock_timeout', '20ms', true) <> '')
    RETURNING key, version, total_messages, total_turns, total_tokens, total_lean_tokens,
        hidden_turns, hidden_tokens, compaction
), logged AS (
    INSERT INTO turnlog.events ({event_columns})
    SELECT s.key, s.version + e.seq, s.total_messages + e.total_messages,
        s.total_turns + e.total_turns, s.total_tokens + e.total_tokens,
        s.total_lean_tokens + e.total_lean_tokens,
        $1, e.id, e.type, coalesce(e.timestamp, now()), e.tokens, e.role, e.pinned, e.synthetic,
        e.instructions, e.outline, e.metadata, e.stub, e.body
    FROM session s, unnest($3) e
), indexed AS (
    INSERT INTO turnlog.texts (session_key, seq, signature, folded, text)
    SELECT s.key, s.version + e.seq, e.signature, e.folded, e.text FROM session s, unnest($3) e
    WHERE e.text <> ''
)
SELECT key, version, total_turns - hidden_turns, total_tokens - hidden_tokens, compaction, $13
FROM session;

-- name: details
e.seq, e.id, e.type, e.timestamp, e.metadata, e.tokens

-- name: find_events
-- By id, in any of the tenant's sessions.
SELECT e.session_key, e.seq, e.outline, e.body, {details}
FROM turnlog.events e
WHERE tenant = $1 AND id = ANY ($2::text[]);

-- name: events_at
SELECT e.seq, e.outline, e.body, {details}
FROM turnlog.events e
WHERE session_key = $1 AND seq = ANY ($2::bigint[]);

-- name: events_after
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

-- name: read_events
-- One row with no event when none matches, and no row when the session fails a guard.
SELECT s.key, s.version, e.*
FROM turnlog.sessions s
LEFT JOIN LATERAL ({events}) e ON true
WHERE s.tenant = $1 AND s.id = $2 AND {is_live} {guard};

-- name: has_text
EXISTS (SELECT FROM turnlog.texts t WHERE t.session_key = s.key AND t.seq = e.seq {text})

-- name: from_log
SELECT e.seq AS place, {selected}
FROM turnlog.events e
WHERE e.session_key = s.key AND e.seq BETWEEN $3 AND $4 {conditions}
ORDER BY e.seq {direction}
LIMIT $5

-- name: from_view
(
    SELECT head.place - cardinality($6::bigint[]) - 1 AS place, e.*
    FROM unnest($6::bigint[]) WITH ORDINALITY head (seq, place),
    LATERAL (
        SELECT {selected} FROM turnlog.events e
        WHERE e.session_key = s.key AND e.seq = head.seq {conditions}
        OFFSET 0
    ) e
    WHERE head.place - cardinality($6) - 1 BETWEEN $3 AND $4
) UNION ALL (
    SELECT e.seq, {selected}
    FROM turnlog.events e
    WHERE e.session_key = s.key AND e.seq <@ $7::int8multirange {conditions}
        AND e.seq BETWEEN greatest($3, lower($7)) AND least($4, coalesce(upper($7), 0))
    ORDER BY e.seq {direction}
    LIMIT $5
)
ORDER BY place {direction}
LIMIT $5

-- name: copy_log
-- The events of session $1 through $3 go to the empty session $2, under the ids $4 || seq.
-- Those in $5 name other events, and come with a body and metadata that name the copies.
WITH copied AS (
    INSERT INTO turnlog.events ({event_columns})
    SELECT $2, seq, total_messages, total_turns, total_tokens, total_lean_tokens,
        tenant, $4 || seq, type, timestamp, tokens, role, pinned, synthetic, instructions, outline,
        CASE WHEN renamed IS NULL THEN metadata ELSE ($7::bytea[])[renamed] END,
        stub,
        CASE WHEN renamed IS NULL THEN body ELSE ($6::bytea[])[renamed] END
    FROM turnlog.events,
    LATERAL (
        SELECT CASE WHEN synthetic OR role IS NULL THEN array_position($5::bigint[], seq) END
    ) r (renamed)
    WHERE session_key = $1 AND seq <= $3
), indexed AS (
    INSERT INTO turnlog.texts (session_key, seq, signature, folded, text)
    SELECT $2, seq, signature, folded, text FROM turnlog.texts
    WHERE session_key = $1 AND seq <= $3
)
UPDATE turnlog.sessions s
SET version = e.seq, written_version = e.seq, total_messages = e.total_messages,
    total_turns = e.total_turns, total_tokens = e.total_tokens,
    total_lean_tokens = e.total_lean_tokens,
    format = (SELECT format FROM turnlog.sessions WHERE key = $1)
FROM turnlog.events e
WHERE s.key = $2 AND e.session_key = $1 AND e.seq = $3
RETURNING s.version;
