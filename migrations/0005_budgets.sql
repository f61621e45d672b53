-- Budgets, digests and the messages they send. On Citus these are reference tables.
-- Dates are days in the organisation's zone, and money is in billionths of a dollar.

create table budgets (
    id            int generated always as identity primary key,
    name          text   not null,
    period        text   not null constraint budget_period_is_known check (period in ('1w', '1mo')),
    limit_usd     bigint not null,
    -- Percentages of the limit, ascending.
    alert_at      int[]  not null,
    -- With none of these three, it is the organisation's.
    team_id       int references teams on delete cascade,
    user_id       int references users on delete cascade,
    project       text,
    -- Periods that had ended by then were not held to its present terms, so they never alert.
    watched_since timestamptz not null,
    constraint budget_has_one_subject check (num_nonnulls(team_id, user_id, project) <= 1)
);

-- The key is what makes a threshold alert once, whichever server sees it.
create table budget_alerts (
    budget_id int  not null references budgets on delete cascade,
    first_day date not null,
    period    text not null,
    threshold int  not null,
    primary key (budget_id, first_day, period, threshold)
);

-- No server checks the budgets again before this time.
create table budget_pace (
    only_row   boolean primary key default true constraint pace_is_single check (only_row),
    rest_until timestamptz not null default '-infinity'
);
insert into budget_pace default values;

create table digests (
    id        int generated always as identity primary key,
    name      text     not null,
    every     text     not null constraint digest_period_is_known check (every in ('1d', '1w', '1mo')),
    hour      smallint not null,
    -- As the API shows it, less teams and users, which are kept by id because their names can change.
    filter    jsonb    not null,
    -- 0 is usage with no team.
    team_ids  int[]    not null,
    user_ids  int[]    not null,
    group_by  jsonb    not null,
    top       smallint not null,
    -- The first day of the period that it reports next.
    first_day date     not null
);

create table webhooks (
    id        int generated always as identity primary key,
    budget_id int unique references budgets on delete cascade,
    digest_id int unique references digests on delete cascade,
    -- A secret, like the key: whoever knows it can post to the channel.
    url       text  not null,
    -- The part of it that may be shown.
    domain    text  not null,
    key       bytea not null,
    constraint webhook_has_one_owner check (num_nonnulls(budget_id, digest_id) = 1)
);

-- A row is written with the alert or digest it carries, and deleted when its webhook has taken it.
create table deliveries (
    id              bigint generated always as identity primary key,
    -- The same on every attempt, so that a receiver can drop repeats.
    message_id      uuid not null,
    webhook_id      int  not null references webhooks on delete cascade,
    body            text not null,
    attempts        int  not null default 0,
    next_attempt_at timestamptz not null default '-infinity',
    -- A server is sending it. Should that server die, another takes over after this time.
    sending_until   timestamptz not null default '-infinity',
    last_failure    text
);
create index on deliveries (webhook_id);

-- All that is ever shown of a webhook.
create view webhook_statuses as
select w.budget_id, w.digest_id,
       jsonb_build_object('domain', w.domain, 'undelivered', count(d.id), 'last_failure', max(d.last_failure)) as status
from webhooks w
left join deliveries d on d.webhook_id = w.id
group by w.id;
