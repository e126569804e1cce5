-- name: claim_lease
-- Also renews it. Null while another process holds it or a failure is being waited out.
UPDATE turnlog.sessions
SET lease_holder = $2, lease_until = now() + $3::float8 * interval '1 second'
WHERE key = $1 AND (lease_until IS NULL OR lease_until <= now() OR lease_holder = $2)
RETURNING policy_failures;

-- name: release_lease
UPDATE turnlog.sessions
SET lease_holder = NULL,
    lease_until = now() + $3::float8 * interval '1 second',
    policy_failures = CASE WHEN $3 IS NULL THEN 0 ELSE policy_failures + 1 END
WHERE key = $1 AND lease_holder = $2;

-- name: record_compaction
UPDATE turnlog.sessions SET last_compaction = $2 WHERE key = $1;
