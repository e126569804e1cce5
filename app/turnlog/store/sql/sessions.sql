-- name: columns
s.key, s.id, s.created_at, s.expires_at, s.idle_ttl_seconds, s.metadata, s.version,
s.written_version, s.allow_system_messages, s.compaction, s.last_compaction, s.forked_from,
NOT {is_live}

-- name: is_live
(s.expires_at IS NULL OR s.expires_at > now())

-- name: create_session
-- No row when the id is taken.
WITH s AS (
    INSERT INTO turnlog.sessions (
        tenant, id, expires_at, idle_ttl_seconds, metadata, labels, principal,
        allow_system_messages, compaction, forked_from
    )
    VALUES ($1, $2, now() + $3::bigint * interval '1 second', $4, $5, $6, $7, $8, $9, $10)
    ON CONFLICT (tenant, id) DO NOTHING
    RETURNING *
), labelled AS (
    INSERT INTO turnlog.labels SELECT unnest(labels), created_at, key FROM s
)
SELECT {columns} FROM s;

-- name: find_session
SELECT {columns} FROM turnlog.sessions s WHERE tenant = $1 AND id = $2;

-- name: lock_session
{find_session} FOR NO KEY UPDATE;

-- name: list_sessions
SELECT {columns}
FROM turnlog.sessions s
WHERE tenant = $1 AND (created_at, key) {beyond} ($2, $3) AND {is_live}
ORDER BY created_at {direction}, key {direction}
LIMIT $4;

-- name: list_labelled_sessions
-- The first label leads the scan, and the others filter it.
SELECT s.*
FROM turnlog.labels l,
LATERAL (
    SELECT {columns} FROM turnlog.sessions s
    WHERE key = l.session_key AND tenant || '' = $1 AND labels @> $5 AND {is_live}
    OFFSET 0
) s
WHERE l.label = ($5::uuid[])[1] AND (l.created_at, l.session_key) {beyond} ($2, $3)
ORDER BY l.created_at {direction}, l.session_key {direction}
LIMIT $4;

-- name: set_expiry
UPDATE turnlog.sessions
SET expires_at = now() + $2::bigint * interval '1 second', idle_ttl_seconds = $3
WHERE key = $1;

-- name: set_metadata
WITH old AS (
    SELECT created_at, labels FROM turnlog.sessions WHERE key = $1
), removed AS (
    DELETE FROM turnlog.labels l
    USING (SELECT unnest(labels) FROM old EXCEPT SELECT unnest($3::uuid[])) gone (label), old
    WHERE l.label = gone.label AND l.created_at = old.created_at AND l.session_key = $1
), added AS (
    INSERT INTO turnlog.labels SELECT unnest($3::uuid[]), created_at, $1 FROM old ON CONFLICT DO NOTHING
)
UPDATE turnlog.sessions SET metadata = $2, labels = $3, principal = $4 WHERE key = $1;

-- name: set_allow_system_messages
UPDATE turnlog.sessions SET allow_system_messages = $2 WHERE key = $1;

-- name: set_policy
-- A new policy does not wait out the failures of the old one.
UPDATE turnlog.sessions
SET compaction = $2, policy_failures = 0,
    lease_until = CASE WHEN lease_holder IS NOT NULL THEN lease_until END
WHERE key = $1;

-- name: lock_expired
-- The lock rechecks `expires_at`, so a session that was extended meanwhile stays.
SELECT key, version FROM turnlog.sessions
WHERE tenant = $1 AND expires_at <= least($2, now())
ORDER BY expires_at
LIMIT $3
FOR UPDATE SKIP LOCKED;

-- name: delete_sessions
-- Run with the sessions locked, so that it sees the events of every append that came first.
WITH gone AS (
    DELETE FROM turnlog.sessions WHERE key = ANY ($1::bigint[]) RETURNING key, created_at, labels
), unlabelled AS (
    DELETE FROM turnlog.labels l
    USING (SELECT key, created_at, unnest(labels) AS label FROM gone) g
    WHERE l.label = g.label AND l.created_at = g.created_at AND l.session_key = g.key
), unindexed AS (
    DELETE FROM turnlog.texts WHERE session_key = ANY ($1)
)
DELETE FROM turnlog.events WHERE session_key = ANY ($1);
