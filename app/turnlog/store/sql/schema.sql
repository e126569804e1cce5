-- name: lock_schema
-- Held until the transaction ends, so it works through a pooler too.
SELECT pg_advisory_xact_lock(hashtextextended('turnlog.migrations', 0));

-- name: describe_server
SELECT current_setting('server_version_num')::int / 10000,
       current_setting('server_encoding'),
       to_regnamespace('turnlog') IS NOT NULL,
       to_regclass('turnlog.migrations') IS NOT NULL;

-- name: create_schema
CREATE SCHEMA turnlog;

-- name: create_migrations
CREATE TABLE turnlog.migrations (
    number integer PRIMARY KEY,
    applied_at timestamptz NOT NULL DEFAULT now()
);

-- name: last_migration
SELECT coalesce(max(number), 0) FROM turnlog.migrations;

-- name: record_migration
INSERT INTO turnlog.migrations (number) VALUES ($1);

-- name: backend_pid
SELECT pg_backend_pid();

-- name: fix_plans
-- Every statement is written for one index. Planning each call would cost more than running it,
-- and a plan made while a table was small must still be right when it is large.
SET plan_cache_mode = force_generic_plan;
SET enable_seqscan = off;
SET enable_bitmapscan = off;
SET enable_hashjoin = off;
SET enable_mergejoin = off;
SET jit = off;

-- name: ping
SELECT 1;

-- name: begin
-- A process that is cut off in mid-transaction must not keep its locks until TCP notices.
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL idle_in_transaction_session_timeout = '150s';

-- name: commit
COMMIT;

-- name: rollback
ROLLBACK;
