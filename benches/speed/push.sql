-- The statements of a push of three rows, in src/server/ledger, for pgbench. User 1 is the admin.
\set user random(2, :people + 1)
select u.email, u.role, k.secret, o.*
from users u cross join signing_keys k cross join organisation o where u.id = :user;
select id, text from names where text = any('{main,build,read,edit}');
select * from models where provider = any('{anthropic}') and recorded = any('{claude-sonnet-4-6}');
begin;
select 1 from accounts where user_id = :user for update;
select * from organisation;
select s.*, n.text from sessions s left join names n on n.id = s.project_id where user_id = :user and key = 1;
insert into requests
select gen_random_uuid(), now(), 1, 9000, 9000, 0, :user, 1, 1, 1, 1, 1, 0, 0, 3, 50000, 2000, 0, 400, 0,
       0, 0, 1, 1, 0, 2, 0, 0, 0, 0, false, false, '', '\x010c020100'
from generate_series(1, 3)
on conflict do nothing returning id;
insert into usage_quarters as r
values (date_bin('15 minutes', now(), '2000-01-01Z'), 1, :user, 1, 1, 1, 1, 0, 0, 1, 0, 2, 0, 0, 0, now(),
        3, 9, 150000, 6000, 1200, 0, 27000, 27000, 0, 3, 0, 0)
on conflict on constraint usage_quarters_pkey do update
set last_at = excluded.last_at, requests = r.requests + 3, uncached_input = r.uncached_input + 9,
    cache_read = r.cache_read + 150000, cache_write = r.cache_write + 6000, output = r.output + 1200,
    cost = r.cost + 27000, list_cost = r.list_cost + 27000, tool_calls = r.tool_calls + 3;
insert into usage_days as r
values (date_trunc('day', now(), 'UTC'), :user, 1, 1, 1, 0, 2, 0, now(), 3, 9, 150000, 6000, 1200, 0, 27000, 27000)
on conflict on constraint usage_days_pkey do update
set last_at = excluded.last_at, requests = r.requests + 3, uncached_input = r.uncached_input + 9,
    cache_read = r.cache_read + 150000, cache_write = r.cache_write + 6000, output = r.output + 1200,
    cost = r.cost + 27000, list_cost = r.list_cost + 27000;
insert into call_days as r
values (date_trunc('day', now(), 'UTC'), :user, 1, 1, 6, 1, now(), 3, 0)
on conflict on constraint call_days_pkey do update set last_at = excluded.last_at, invocations = r.invocations + 3;
insert into devices as d (user_id, id, first_seen_at, last_seen_at, skipped_sessions, rejected_rows, received_through)
values (:user, '00000000-0000-0000-0000-000000000000', now(), now(), 0, 0, 0)
on conflict (user_id, id) do update set last_seen_at = excluded.last_seen_at returning received_through;
commit;
