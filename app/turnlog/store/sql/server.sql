-- name: unsafe_settings
-- With the first three off, a crash loses acknowledged events. At a stricter isolation level,
-- appends that meet in one session fail instead of taking turns.
SELECT name, current_setting(name), wanted
FROM (
    VALUES ('fsync', 'on'), ('synchronous_commit', 'on'), ('full_page_writes', 'on'),
        ('default_transaction_isolation', 'read committed')
) expected (name, wanted)
WHERE current_setting(name) IN ('off', 'repeatable read', 'serializable');
