-- The ledger and its rollups. To run on Citus: no triggers, no foreign keys, and every unique key
-- holds the distribution column, which is `id` for `requests` and `user_id` for the rest.
-- Money is in billionths of a dollar. A name id of 0 means absent. Enums are numbered in src/protocol.

-- Projects, branches, agents, commands, skills and tools.
create table names (
    id   int generated always as identity primary key,
    text text not null constraint name_is_unique unique
);

create table models (
    id       int generated always as identity primary key,
    provider text    not null,
    recorded text    not null,
    -- The id behind an alias, from the harness's configuration. Empty when there is none.
    resolved text    not null,
    -- `recorded` is a stand-in, never to be priced.
    unknown  boolean not null,
    -- What reports call it: the same through any gateway.
    name     text    not null,
    constraint model_is_unique unique (provider, recorded, resolved, unknown)
);

-- Whoever writes a user's usage locks this row first.
create table accounts (
    user_id     int primary key,
    -- How many names they have added on `names_day`.
    names_day   date,
    names_added int not null default 0
);

create table devices (
    user_id          int  not null,
    id               uuid not null,
    version          text,
    os               text,
    first_seen_at    timestamptz not null,
    last_seen_at     timestamptz not null,
    -- The device's numbered rows have arrived up to here without a gap.
    received_through bigint not null,
    skipped_sessions bigint not null,
    rejected_rows    bigint not null,
    inventory_at     timestamptz,
    primary key (user_id, id)
) with (fillfactor = 70);

create table sessions (
    -- A hash of the harness and `id`.
    key           bigint not null,
    parent_key    bigint,
    started_at    timestamptz not null,
    lines_added   bigint,
    lines_removed bigint,
    user_id       int not null,
    project_id    int not null,
    harness       smallint not null,
    id            text not null,
    parent_id     text,
    primary key (user_id, key)
);
create index on sessions (user_id, parent_key) where parent_key is not null;

-- Widest columns first and no nulls, so that rows carry no padding.
create table requests (
    -- A hash of the sender's id for it.
    id             uuid primary key,
    at             timestamptz not null,
    session_key    bigint not null,
    cost           bigint not null,
    list_cost      bigint not null,
    -- 0 when the harness gave no figure.
    harness_cost   bigint not null,
    user_id        int not null,
    -- A hash of the id of the device that first sent it.
    device         int not null,
    model_id       int not null,
    project_id     int not null,
    branch_id      int not null,
    agent_id       int not null,
    command_id     int not null,
    skill_id       int not null,
    uncached_input int not null,
    cache_read     int not null,
    cache_write_5m int not null,
    cache_write_1h int not null,
    output         int not null,
    reasoning      int not null,
    web_searches   smallint not null,
    prompts        smallint not null,
    tool_calls     smallint not null,
    harness        smallint not null,
    billing        smallint not null,
    price_source   smallint not null,
    arrival        smallint not null,
    service_tier   smallint not null,
    revision       smallint not null,
    -- Only 0 is counted. The rest keep their id taken: 1 replaced, 2 yielded to another user's, 3 voided.
    state          smallint not null,
    from_total     boolean not null,
    compaction     boolean not null,
    -- The id of the record that it replaces. Empty when there is none.
    replaces       bytea not null,
    -- Kind, name id, count and failures of each component it called, as varints: a few bytes a call.
    calls          bytea not null
);
create index on requests (user_id, at);
create index on requests (at);

-- By UTC quarter-hour, on which every zone's midnights and hours fall.
create table usage_quarters (
    at             timestamptz not null,
    session_key    bigint not null,
    user_id        int not null,
    model_id       int not null,
    project_id     int not null,
    branch_id      int not null,
    agent_id       int not null,
    command_id     int not null,
    skill_id       int not null,
    harness        smallint not null,
    billing        smallint not null,
    price_source   smallint not null,
    arrival        smallint not null,
    service_tier   smallint not null,
    -- Which of the ranges in `PROMPT_BANDS` the prompts' lengths fall in, from 0.
    prompt_band    smallint not null,
    last_at        timestamptz not null,
    requests       bigint not null,
    uncached_input bigint not null,
    cache_read     bigint not null,
    cache_write    bigint not null,
    output         bigint not null,
    reasoning      bigint not null,
    cost           bigint not null,
    list_cost      bigint not null,
    prompts        bigint not null,
    tool_calls     bigint not null,
    -- The part of `cache_write` that lives an hour.
    cache_write_1h bigint not null,
    web_searches   bigint not null,
    primary key (user_id, at, session_key, model_id, project_id, branch_id, agent_id, command_id, skill_id,
                 harness, billing, price_source, arrival, service_tier, prompt_band)
) with (fillfactor = 90);
create index on usage_quarters (at);
create index on usage_quarters (session_key);

-- By day in the organisation's zone; `at` is its midnight.
create table usage_days (
    at             timestamptz not null,
    user_id        int not null,
    model_id       int not null,
    project_id     int not null,
    harness        smallint not null,
    billing        smallint not null,
    price_source   smallint not null,
    arrival        smallint not null,
    last_at        timestamptz not null,
    requests       bigint not null,
    uncached_input bigint not null,
    cache_read     bigint not null,
    cache_write    bigint not null,
    output         bigint not null,
    reasoning      bigint not null,
    cost           bigint not null,
    list_cost      bigint not null,
    primary key (user_id, at, model_id, project_id, harness, billing, price_source, arrival)
) with (fillfactor = 90);
create index on usage_days (at);

-- Calls of components, by the same days.
create table call_days (
    at          timestamptz not null,
    user_id     int not null,
    project_id  int not null,
    name_id     int not null,
    kind        smallint not null,
    harness     smallint not null,
    last_at     timestamptz not null,
    invocations bigint not null,
    failures    bigint not null,
    primary key (user_id, at, project_id, name_id, kind, harness)
) with (fillfactor = 90);
create index on call_days (at);

-- Every version of a component that a device has defined.
create table definitions (
    user_id       int not null,
    device        int not null,
    name_id       int not null,
    project_id    int not null,
    kind          smallint not null,
    harness       smallint not null,
    in_project    boolean not null,
    -- Empty when absent.
    hash          text not null,
    model         text not null,
    first_seen_at timestamptz not null,
    removed_at    timestamptz,
    primary key (user_id, device, name_id, project_id, kind, harness, in_project, hash, model)
);
