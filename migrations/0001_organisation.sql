-- Who uses the ledger. On Citus these are reference tables, which a push reads and never locks.

create table organisation (
    only_row      boolean primary key default true constraint organisation_is_single check (only_row),
    name          text    not null default 'My organisation',
    timezone      text    not null default 'UTC',
    -- False from a change of zone until every user's daily rollups have been rebuilt in it.
    days_ready    boolean not null default true,
    -- Projects that uploaders may send. Empty allows all.
    remotes       text[]  not null default '{}',
    -- Changes with anything that affects pricing, so that servers know when to reload.
    price_version bigint  not null default 0
);
insert into organisation default values;

create table users (
    id             int generated always as identity primary key,
    email          text not null constraint user_email_is_unique unique,
    name           text,
    role           text not null constraint user_role_is_known check (role in ('member', 'lead', 'viewer', 'admin')),
    kind           text not null default 'person' constraint user_kind_is_known check (kind in ('person', 'service')),
    created_at     timestamptz not null default now(),
    deactivated_at timestamptz,
    -- From then on `email` is a nameless stand-in, and the row never changes.
    erased_at      timestamptz
);

create table teams (
    id          int generated always as identity primary key,
    name        text not null constraint team_name_is_unique unique,
    cost_centre text
);
create unique index team_name_is_unique_in_any_case on teams (lower(name));

create table memberships (
    id        int generated always as identity primary key,
    user_id   int  not null references users,
    team_id   int  not null references teams,
    since     date not null,
    -- Exclusive. Null while the membership lasts.
    until     date,
    -- The same two days as midnights in the organisation's zone, which is what usage is joined on.
    starts_at timestamptz not null,
    ends_at   timestamptz not null default 'infinity',
    -- The one-value range stands in for `user_id with =`, which would need an extension.
    constraint one_team_at_a_time
        exclude using gist (int4range(user_id, user_id, '[]') with &&, daterange(since, until) with &&)
);
create index on memberships (user_id);

create table signing_keys (
    id         int generated always as identity primary key,
    secret     bytea not null,
    created_at timestamptz not null default now()
);

-- The token itself is never stored: a row only says that the JWTs with this id still hold.
-- Renewal signs the same id again, so revoking the row stops every renewal of it too.
create table tokens (
    id         uuid primary key,
    user_id    int    not null references users,
    -- The key that first signed it. No older one is accepted.
    key_id     int    not null references signing_keys,
    kind       text   not null constraint token_kind_is_known check (kind in ('api', 'device', 'browser')),
    name       text,
    scopes     text[] not null,
    -- The API tokens that it was made with, directly or not. It ends with the first of them to end.
    ancestors  uuid[] not null default '{}',
    created_at timestamptz not null default now(),
    expires_at timestamptz not null,
    revoked_at timestamptz
);
create index on tokens (user_id);

create table audit_log (
    id       bigint generated always as identity primary key,
    at       timestamptz not null default now(),
    -- Null for the server's command line.
    actor_id int references users,
    action   text  not null,
    detail   jsonb not null
);
